// Places a graph in layers from top to bottom, in time close to linear in its size.

export const BOX = { width: 184, height: 46 };
const GAP = { x: 18, y: 30 };
const MARGIN = 20;
/** The room that an edge takes in a layer which it passes. */
const LANE = 6;
/** Past this many, edges get no lanes, and run behind the boxes. */
const MAX_LANES = 500;

/** `x` is its centre and `y` its top. @typedef {Point & {width: number, height: number}} Shape */
/** A box, or a lane. `fold` is the frame around its layer, if that has several rows. @typedef {Shape & {above: Place[], fold?: Shape}} Place */

/** @param {[string, string[]][]} graph Each name, with those that it needs. */
export function layOut(graph) {
  const depths = depthsOf(graph);
  /** @type {Place[][]} */
  const layers = [];
  /** @type {(depth: number, width: number, above: Place[]) => Place} */
  const place = (depth, width, above) => {
    const added = { x: 0, y: 0, width, height: BOX.height, above };
    layers[depth] ??= [];
    layers[depth].push(added);
    return added;
  };
  /** @param {string} name */
  const depth = (name) => depths.get(name) ?? 0;
  const places = new Map(graph.map(([name]) => [name, place(depth(name), BOX.width, [])]));

  const pairs = graph.flatMap(([to, needs]) => needs.map((from) => ({ from, to })));
  const hasLanes = pairs.reduce((sum, { from, to }) => sum + depth(to) - depth(from) - 1, 0) <= MAX_LANES;
  const edges = pairs.flatMap(({ from, to }) => {
    const [source, target] = [places.get(from), places.get(to)];
    if (!source || !target) return [];
    const through = [source];
    for (let at = depth(from) + 1; hasLanes && at < depth(to); at++)
      through.push(place(at, LANE, through.slice(-1)));
    target.above.push(through[through.length - 1]);
    return [{ from, to, through: [...through, target] }];
  });

  let y = MARGIN;
  for (const layer of layers.filter(Boolean))
    y = arrange(layer, y, Math.max(8, Math.ceil(Math.sqrt(graph.length) * 0.8)));
  const folds = layers.flatMap((layer) => layer.find((each) => each.fold)?.fold ?? []);
  const all = [...layers.flat(), ...folds];
  const left = all.reduce((least, { x, width }) => Math.min(least, x - width / 2), 0) - MARGIN;
  for (const each of all) each.x -= left;
  const right = all.reduce((most, { x, width }) => Math.max(most, x + width / 2), 0);
  return { places, folds, edges, width: right + MARGIN, height: y - GAP.y + MARGIN };
}

/** The longest way down to each name. No recursion, since a chain may be 20,000 long. @param {[string, string[]][]} graph */
function depthsOf(graph) {
  const nodes = new Map(
    graph.map(([name]) => [name, { depth: 0, unmet: 0, below: /** @type {string[]} */ ([]) }]),
  );
  for (const [name, needs] of graph) {
    const above = needs.flatMap((need) => nodes.get(need) ?? []);
    for (const node of above) node.below.push(name);
    Object.assign(nodes.get(name) ?? {}, { unmet: above.length });
  }
  const ready = [...nodes.values()].filter((node) => !node.unmet);
  for (const { depth, below } of ready) {
    for (const next of below.flatMap((name) => nodes.get(name) ?? [])) {
      next.depth = Math.max(next.depth, depth + 1);
      if (--next.unmet === 0) ready.push(next);
    }
  }
  return new Map([...nodes].map(([name, { depth }]) => [name, depth]));
}

/**
 * Puts each place under what it needs, and folds a layer that is too wide. Gives the next layer's top.
 * @param {Place[]} layer
 * @param {number} top
 * @param {number} perRow
 * @returns {number}
 */
function arrange(layer, top, perRow) {
  for (const each of layer) each.x = each.above.reduce((sum, { x }) => sum + x, 0) / (each.above.length || 1);
  layer.sort((a, b) => a.x - b.x);
  if (layer.filter((each) => each.width > LANE).length > perRow) return foldUp(layer, top, perRow);
  let [free, pushed] = [Number.NEGATIVE_INFINITY, 0];
  for (const each of layer) {
    const x = Math.max(each.x, free + each.width / 2);
    pushed += x - each.x;
    free = x + each.width / 2 + GAP.x;
    Object.assign(each, { x, y: top });
  }
  for (const each of layer) each.x -= pushed / layer.length;
  return top + BOX.height + GAP.y;
}

/** Sets a layer's boxes in rows inside a frame, and its lanes beside that. @type {typeof arrange} */
function foldUp(layer, top, perRow) {
  const boxes = layer.filter((each) => each.width > LANE);
  const [across, down] = [BOX.width + GAP.x, BOX.height + GAP.x];
  const height = Math.ceil(boxes.length / perRow) * down + GAP.x;
  const fold = { x: 0, y: top, width: perRow * across + GAP.x, height };
  for (const each of layer) Object.assign(each, { x: fold.width / 2 + GAP.x, y: top, height });
  for (const [at, each] of boxes.entries()) {
    const [x, y] = [
      ((at % perRow) - (perRow - 1) / 2) * across,
      top + GAP.x + Math.floor(at / perRow) * down,
    ];
    Object.assign(each, { x, y, height: BOX.height, fold });
  }
  return top + height + GAP.y;
}
