// Where a graph's nodes and edges go. Depth runs to the right, and siblings run down as they began.
// A node's place depends only on those before it, so a growing run moves little.

const IS_NARROW = matchMedia("(width < 760px)").matches;

export const WIDTH = IS_NARROW ? 142 : 204;
export const HEIGHT = 42;
const GAP_X = 72;
const GAP_Y = 20;
const MARGIN = IS_NARROW ? 14 : 24;
const TRUNK = 44; // to the left of a column: the handoffs into it
const LANES = [16, 24, 32]; // between the trunk and the column: evidence that passes other nodes
const BEND = 6;

export function layout({ nodes, edges }) {
  const places = new Map();
  const lastChild = new Map();
  let row = -1;
  nodes.forEach((node, index) => {
    if (node.parent !== nodes[index - 1]?.id) row += 1;
    const [x, y] = [MARGIN + node.depth * (WIDTH + GAP_X), MARGIN + row * (HEIGHT + GAP_Y)];
    places.set(node.id, { x, y, follows: lastChild.get(node.parent) });
    lastChild.set(node.parent, node.id);
  });
  const handoffs = nodes.slice(1).map((node) => {
    const [from, to] = [places.get(node.parent), places.get(node.id)];
    const line = elbow([from.x + WIDTH, from.y + HEIGHT / 2], to.x - TRUNK, [
      to.x,
      to.y + HEIGHT / 2,
    ]);
    return { from: node.parent, to: node.id, discarded: node.discarded, ...line };
  });
  const laneOf = lanes();
  const evidence = edges.map((edge) => ({ ...edge, ...evidenceLine(edge, places, laneOf) }));
  const width = Math.max(...[...places.values()].map(({ x }) => x)) + WIDTH + 2 * MARGIN;
  return { places, handoffs, evidence, width, height: 2 * MARGIN + (row + 1) * (HEIGHT + GAP_Y) };
}

function evidenceLine(edge, places, laneOf) {
  const [from, to] = [places.get(edge.from), places.get(edge.to)];
  const out = [from.x, from.y + HEIGHT - 7];
  if (to.x < from.x) return elbow(out, from.x - TRUNK - 9, [to.x + WIDTH, to.y + HEIGHT - 7]);
  if (to.follows === edge.from) {
    const x = from.x + WIDTH / 2;
    return { line: `M${x} ${from.y + HEIGHT}V${to.y}`, head: `M${x - 4} ${to.y - 6}l4 6l4 -6z` };
  }
  return elbow(out, from.x - laneOf(from, to), [to.x, to.y + 8]);
}

/** Edges to or from one node share a lane. Others that overlap get lanes of their own, while there are any. */
function lanes() {
  const taken = [];
  return (from, to) => {
    const [top, bottom] = [Math.min(from.y, to.y), Math.max(from.y, to.y)];
    const near = taken.filter((it) => it.to.x === to.x && it.top < bottom && top < it.bottom);
    const fits = (lane) => {
      const others = near.filter((it) => it.lane === lane);
      return others.every((it) => it.to === to) || others.every((it) => it.from === from);
    };
    const lane = LANES.find(fits) ?? LANES.at(-1);
    taken.push({ from, to, top, bottom, lane });
    return lane;
  };
}

/** Across to `x`, up or down, and across again. It is drawn from its head, so that the dashes of
 * edges to one node coincide. */
function elbow([x1, y1], x, [x2, y2]) {
  const [out, down, into] = [x - x2, y1 - y2, x1 - x].map((length) => Math.sign(length) * BEND);
  const turns = `H${x - out}q${out} 0 ${out} ${down}V${y1 - down}q0 ${down} ${into} ${down}`;
  return {
    line: `M${x2} ${y2}${down ? turns : ""}H${x1}`,
    head: `M${x2 + out} ${y2 - 3.5}v7L${x2} ${y2}z`,
  };
}
