// Maps a run's time onto its timeline. A long wait is drawn short, or a day's approval would hide all the work.

/** The most that one idle stretch takes, as a share of the time at work. */
const MAX_IDLE_SHARE = 0.35;

/** @param {Run} run @param {NodeView[]} nodes */
export function timeScale(run, nodes) {
  const end = Math.max(run.started_at + 1, run.ended_at ?? Date.now());
  const work = nodes
    .filter((node) => node.action && node.action.kind !== "map" && !node.wait && !node.answered_by)
    .map((node) => ({ from: node.started_at ?? end, to: node.ended_at ?? end }))
    .sort((a, b) => a.from - b.from);

  const idle = [];
  let reached = run.started_at;
  for (const { from, to } of [...work, { from: end, to: end }]) {
    if (from > reached) idle.push({ from: reached, length: from - reached });
    reached = Math.max(reached, to);
  }
  const busy = idle.reduce((rest, { length }) => rest - length, end - run.started_at);
  const most = busy > 0 ? busy * MAX_IDLE_SHARE : Number.POSITIVE_INFINITY;

  /** Between two of these, time runs evenly. */
  const knots = [{ time: run.started_at, place: 0 }];
  let cut = run.started_at;
  for (const { from, length } of idle.filter(({ length }) => length > most)) {
    knots.push({ time: from, place: from - cut }, { time: from + length, place: from - cut + most });
    cut += length - most;
  }
  const width = end - cut;
  knots.push({ time: end, place: width });

  /** @param {number} value @param {"time" | "place"} from @param {"time" | "place"} to */
  const convert = (value, from, to) => {
    const at = knots.findIndex((knot) => knot[from] > value);
    if (at <= 0) return knots.at(at)?.[to] ?? 0;
    const [a, b] = [knots[at - 1], knots[at]];
    return a[to] + ((value - a[from]) / (b[from] - a[from])) * (b[to] - a[to]);
  };
  return {
    isShortened: knots.length > 2,
    /** From 0 to 1. @param {number} time */
    shareAt: (time) => convert(time, "time", "place") / width,
    /** Milliseconds since the start. @param {number} share */
    timeAt: (share) => convert(share * width, "place", "time") - run.started_at,
  };
}
