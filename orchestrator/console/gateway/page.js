import { get, page, Refusal, session } from "../kit/api.js";
import { fill, h, sync } from "../kit/dom.js";
import { keepFresh, refreshAll, setStale } from "../kit/live.js";
import { choices, empty, value, when } from "../kit/parts.js";
import { MEASURES, panels } from "./panels.js";

const POLL_INTERVAL_MS = 10_000;
const PERIODS = ["7", "30", "90"];
const SETTING = `gateway:
  admin_url: http://127.0.0.1:6741
  admin_token: "\${ORKAS_ADMIN_TOKEN}"   # if the gateway has one`;

/** @param {Visit} visit */
export function gatewayPage({ query, signal }) {
  if (!session.may("admin")) {
    return empty("This page needs the admin role", "It shows what every key of the gateway has spent.");
  }
  const wanted = {
    days: PERIODS.find((days) => days === query.get("days")) ?? "30",
    show: Object.keys(MEASURES).find((name) => name === query.get("show")) ?? "cost",
  };
  const [body, age] = [h("div"), h("span", "muted")];
  /** @type {{report: GatewayReport, days: string, at: number} | undefined} */
  let last;
  const draw = () => {
    if (!last) return;
    const { report, days, at } = last;
    setStale(days !== wanted.days, body, age);
    sync(body, [[report, days, wanted.show]], () => panels(report, Number(days), MEASURES[wanted.show]));
    fill(age, "Read ", when(at));
  };
  /** @param {Partial<typeof wanted>} change */
  const want = (change) => {
    history.replaceState(null, "", page(["gateway"], Object.assign(wanted, change)));
    draw();
    refreshAll();
  };

  const read = async () => {
    const { days } = wanted;
    try {
      last = { report: await get(["gateway"], { days }), days, at: Date.now() };
      draw();
    } catch (error) {
      if (!(error instanceof Refusal && error.code === "not_configured")) throw error;
      sync(body, [null], setUp);
    }
  };
  const measures = choices(
    "Measure",
    Object.entries(MEASURES).map(([name, { title }]) => [name, title]),
    wanted.show,
    (show) => want({ show }),
  );
  const periods = choices(
    "Period",
    PERIODS.map((days) => [days, `${days} days`]),
    wanted.days,
    (days) => want({ days }),
  );
  return h(
    "div",
    "page",
    h("div", "row", h("h1", {}, "Gateway"), age, h("span", "grow"), measures, periods),
    keepFresh(signal, read, POLL_INTERVAL_MS),
    body,
  );
}

function setUp() {
  const advice = [
    "Spend, savings, budgets and breakers come from its admin port. Add this to ",
    h("code", {}, "orkas.yaml"),
    ", and restart the daemon.",
  ];
  return h("div", "card stack", h("h2", {}, "Connect the gateway"), h("p", {}, advice), value(SETTING));
}
