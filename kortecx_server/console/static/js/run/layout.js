// Where steps and edges go. A step that called others is a box, with their own graph inside it.

import { graphlib, layout } from "../../vendor/dagre.js";

const STEP = { width: 224, height: 44 };
const SPACING = { nodesep: 18, ranksep: 28, edgesep: 16, rankalign: "top" };
const PADDING = 14;
/** Layout time grows with the ranks that edges cross, so each graph has this many to spend. */
const CROSSED_RANKS_MAX = 600;

/** `{ width, height, boxes, edges, hiddenEdges }` for the motes of a projection. */
export function layOut(motes) {
  const containers = containersOf(motes);
  const groups = new Map([null, ...motes.map(({ moteId }) => moteId)].map((id) => [id, []]));
  for (const { moteId } of motes) groups.get(containers.get(moteId)).push(moteId);
  const links = linksOf(motes, containers);
  let hiddenEdges = 0;

  function arrange(container) {
    const graph = new graphlib.Graph().setGraph({ ...SPACING });
    for (const id of groups.get(container)) {
      const inner = groups.get(id).length ? arrange(id) : null;
      const width = inner ? inner.width + 2 * PADDING : STEP.width;
      graph.setNode(id, {
        width,
        height: STEP.height + (inner ? inner.height + PADDING : 0),
        inner,
      });
    }
    const own = links.filter(({ to }) => containers.get(to) === container);
    const kept = affordable(own);
    hiddenEdges += own.length - kept.length;
    for (const link of kept) graph.setEdge(link.from, link.to, { ...link });
    layout(graph);
    return flatten(graph);
  }

  const drawing = motes.length ? arrange(null) : { width: 0, height: 0, boxes: [], edges: [] };
  return { ...drawing, hiddenEdges };
}

/** Each step's caller, or null if that is not drawn. An imported trace can even hold a cycle. */
function containersOf(motes) {
  const containers = new Map(motes.map(({ moteId }) => [moteId, null]));
  for (const { moteId, inside } of motes) {
    const fits = containers.has(inside) && !lineage(inside, containers).includes(moteId);
    if (fits) containers.set(moteId, inside);
  }
  return containers;
}

/** The step and those around it, outermost first. */
function lineage(id, containers) {
  return id === null ? [] : [...lineage(containers.get(id), containers), id];
}

/** Edges between siblings: one that leaves a box is drawn from the box. */
function linksOf(motes, containers) {
  const links = new Map();
  for (const mote of motes) {
    const { moteId } = mote;
    const parents = mote.parents.length ? mote.parents : orderByTime(mote, motes);
    const target = lineage(moteId, containers);
    for (const { parentId, edgeKind } of parents) {
      const source = containers.has(parentId) ? lineage(parentId, containers) : [];
      const level = source.findIndex((id, depth) => id !== target[depth]);
      const [from, to] = [source[level], target[level]];
      if (from && to && links.get(from + to)?.kind !== "data") {
        links.set(from + to, { from, to, kind: edgeKind });
      }
    }
  }
  return [...links.values()];
}

/** Imported spans have no edges, so each follows the sibling that ended last before it began. */
function orderByTime(mote, motes) {
  const began = mote.startedUnixMs;
  const place = motes.indexOf(mote);
  const before = motes.filter(
    (other, index) =>
      other.inside === mote.inside &&
      other.endedUnixMs &&
      other.endedUnixMs <= began &&
      (other.startedUnixMs < began || index < place),
  );
  const last = before.toSorted((a, b) => a.endedUnixMs - b.endedUnixMs).at(-1);
  return last ? [{ parentId: last.moteId, edgeKind: "control" }] : [];
}

/** The link that sets each step's rank, then as many of the shortest others as the budget buys. */
function affordable(links) {
  const ranks = new Map();
  const deciding = new Map();
  const rank = (id) => ranks.get(id) ?? 0;
  for (const link of links) {
    if (rank(link.from) < rank(link.to)) continue;
    ranks.set(link.to, rank(link.from) + 1);
    deciding.set(link.to, link);
  }
  const span = (link) => Math.abs(rank(link.to) - rank(link.from)) || 1;
  let budget = CROSSED_RANKS_MAX;
  return links
    .toSorted((a, b) => span(a) - span(b))
    .filter((link) => deciding.get(link.to) === link || (budget -= span(link)) >= 0);
}

function flatten(graph) {
  const edges = graph.edges().map((key) => {
    const edge = graph.edge(key);
    const [from, to] = [graph.node(key.v), graph.node(key.w)];
    const ends = [from, to].map(({ x, y, height }, end) => ({
      x,
      y: y + (end ? -height : height) / 2,
    }));
    const detour = edge.points.length > 3 ? edge.points.slice(1, -1) : [];
    return { ...edge, points: [ends[0], ...detour, ends[1]] };
  });
  const boxes = [];
  for (const id of graph.nodes()) {
    const { x, y, width, height, inner } = graph.node(id);
    const box = { id, x: x - width / 2, y: y - height / 2, width, height, isGroup: Boolean(inner) };
    const moved = (it) => ({ ...it, x: it.x + box.x + PADDING, y: it.y + box.y + STEP.height });
    boxes.push(box, ...(inner?.boxes.map(moved) ?? []));
    edges.push(
      ...(inner?.edges.map((edge) => ({ ...edge, points: edge.points.map(moved) })) ?? []),
    );
  }
  return { width: graph.graph().width, height: graph.graph().height, boxes, edges };
}
