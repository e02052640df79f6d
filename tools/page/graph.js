// The graph of thunks. It is never scaled down, and gains an overview strip when it does not fit.
"use strict";

const NODE = { width: 148, height: 40, gapX: 34, gapY: 14, margin: 4, letters: 18 };

function nodeBox({ column, row }) {
  return {
    x: NODE.margin + column * (NODE.width + NODE.gapX),
    y: NODE.margin + row * (NODE.height + NODE.gapY),
    width: NODE.width,
    height: NODE.height,
  };
}

function drawNode(thunk, box) {
  const number = `${thunk.index} `;
  const [left, right] = [box.x + 8, box.x + box.width - 8];

  return svg(
    "g",
    thunkAttributes(thunk, thunk.once ? "node once" : "node"),
    svg("title", {}, tooltipOf(thunk)),
    svg("rect", { ...box, rx: 6 }),
    svg(
      "text",
      { x: left, y: box.y + 17 },
      svg("tspan", { class: "small" }, number),
      svg("tspan", { class: "name" }, shorten(thunk.source, NODE.letters - number.length)),
    ),
    svg("text", { class: "small", x: left, y: box.y + 32 }, thunk.kind),
    svg("text", { class: "small end", x: right, y: box.y + 32 }, timeText(thunk)),
  );
}

/** An edge that skips columns runs between two rows, and so behind no node. */
function edgePath(from, to) {
  const start = { x: from.x + from.width, y: from.y + from.height / 2 };
  const end = { x: to.x, y: to.y + to.height / 2 };
  const bend = (a, b) => `C${(a.x + b.x) / 2} ${a.y} ${(a.x + b.x) / 2} ${b.y} ${b.x} ${b.y}`;

  if (end.x - start.x <= NODE.gapX) {
    return `M${start.x} ${start.y}${bend(start, end)}`;
  }

  const lane = from.y + from.height + NODE.gapY / 2;
  const joins = { x: start.x + NODE.gapX, y: lane };
  const leaves = { x: end.x - NODE.gapX, y: lane };
  return `M${start.x} ${start.y}${bend(start, joins)}H${leaves.x}${bend(leaves, end)}`;
}

function drawEdges(boxes) {
  return plan.thunks.flatMap((thunk) =>
    thunk.needs.map((needed) =>
      svg("path", {
        class: "edge",
        d: edgePath(boxes[needed], boxes[thunk.index]),
        "data-shows": `${needed} ${thunk.index}`,
      }),
    ),
  );
}

/** Draws the whole graph in a strip, with a window that follows the scroller and can be dragged. */
function drawOverview(scroller, boxes, { width, height }) {
  const frame = svg("rect", { class: "window" });
  const overview = svg(
    "svg",
    { class: "overview", viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" },
    plan.thunks.map(({ index, family }) =>
      svg("rect", { ...boxes[index], class: family, "data-shows": index }),
    ),
    frame,
  );

  function follow() {
    const { scrollLeft: x, scrollTop: y, clientWidth, clientHeight } = scroller;
    fill(frame, { x, y, width: clientWidth, height: clientHeight }, []);
    overview.style.display = width > clientWidth || height > clientHeight ? "" : "none";
  }

  function drag(event) {
    const strip = overview.getBoundingClientRect();
    if (event.buttons === 1) {
      overview.setPointerCapture(event.pointerId);
      scroller.scrollTo(
        ((event.clientX - strip.left) / strip.width) * width - scroller.clientWidth / 2,
        ((event.clientY - strip.top) / strip.height) * height - scroller.clientHeight / 2,
      );
    }
  }

  scroller.addEventListener("scroll", follow);
  new ResizeObserver(follow).observe(scroller);
  overview.addEventListener("pointerdown", drag);
  overview.addEventListener("pointermove", drag);
  return overview;
}

/** Like every view, this returns a function that scrolls a thunk into sight. */
function showGraph(section) {
  if (plan.thunks.length === 0) {
    section.append(note("The plan has no thunks."));
    return () => {};
  }

  const boxes = layOutGraph(plan.thunks).map(nodeBox);
  const size = {
    width: greatest(boxes, (box) => box.x + box.width + NODE.margin),
    height: greatest(boxes, (box) => box.y + box.height + NODE.gapY),
  };

  const nodes = plan.thunks.map((thunk) => drawNode(thunk, boxes[thunk.index]));
  const scroller = html("div", { class: "scroller" }, svg("svg", size, drawEdges(boxes), nodes));

  section.append(scroller, drawOverview(scroller, boxes, size));
  return (thunk) => reveal(scroller, boxes[thunk.index]);
}
