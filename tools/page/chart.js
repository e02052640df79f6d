// What the timeline and the arena share: boxes over a horizontal axis that can be zoomed.
"use strict";

const CHART = { labelWidth: 64, axisHeight: 20, tickSpacing: 90, letterWidth: 6.7, widest: 1e6 };

/** Rounds up to 1, 2 or 5 times a power of ten. */
function roundStep(smallest) {
  const power = 10 ** Math.floor(Math.log10(smallest));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= smallest);
}

function drawAxis(chart, scale) {
  const step = roundStep(Math.max(chart.leastStep, CHART.tickSpacing / scale));

  return Array.from({ length: Math.ceil(chart.length / step) }, (_, tick) => {
    const x = Math.round(tick * step * scale) + 0.5;
    const bottom = chart.height + CHART.axisHeight;
    const fits = x + CHART.tickSpacing / 2 < chart.length * scale;

    return [
      svg("line", { class: "rule", x1: x, x2: x, y1: 0, y2: bottom }),
      fits && svg("text", { class: "small", x: x + 4, y: bottom - 4 }, chart.tickText(tick * step)),
    ];
  });
}

/** A box is at least one pixel in size. It gets a gap and a name if there is room. */
function drawBox(box, scale) {
  const trimmed = (size) => (size > 4 ? size - 1 : Math.max(size, 1));
  const [x, width] = [box.start * scale, trimmed(box.length * scale)];
  const letters = Math.floor((width - 8) / CHART.letterWidth);
  const hasName = letters >= Math.min(5, box.name.length) && box.height >= 12;

  return svg(
    "g",
    { ...thunkAttributes(box.thunk, "box"), "data-shows": box.shows.join(" ") },
    svg("title", {}, box.tooltip),
    svg("rect", { x, y: box.y, width, height: trimmed(box.height), rx: width > 6 ? 2 : 0 }),
    hasName &&
      svg(
        "text",
        { class: "name", x: x + 4, y: box.y + box.height / 2 + 3.5 },
        shorten(box.name, letters),
      ),
  );
}

function zoomButton(text, label, action) {
  const button = html("button", { type: "button", "aria-label": label }, text);
  button.addEventListener("click", action);
  return button;
}

/**
 * The chart has a `length` in its own units and a `height` in pixels, `boxes`, `labels` for its
 * side, `tickText` and `leastStep` for its axis, and `spanOf`, which places a thunk on the axis.
 */
function showChart(section, chart) {
  const height = chart.height + CHART.axisHeight;
  const scroller = html("div", { class: "scroller" });
  const cursor = svg("rect", { class: "cursor", height });
  let zoom = 1;
  let scale = 0;
  let marked;

  function placeCursor() {
    const x = marked ? marked.start * scale : 0;
    const width = marked ? Math.max(marked.length * scale, 3) : 0;

    fill(cursor, { x, width }, []);
    if (marked) {
      reveal(scroller, { x, y: 0, width, height: 0 });
    }
  }

  function draw() {
    const middle = scale ? (scroller.scrollLeft + scroller.clientWidth / 2) / scale : 0;
    const width = Math.max(1, scroller.clientWidth - 1) * zoom;
    scale = width / chart.length;

    const boxes = chart.boxes.map((box) => drawBox(box, scale));
    replaceContent(scroller, svg("svg", { width, height }, drawAxis(chart, scale), cursor, boxes));
    scroller.scrollLeft = middle * scale - scroller.clientWidth / 2;

    zoomOut.disabled = zoom === 1;
    zoomIn.disabled = width * 3 > CHART.widest;
    placeCursor();
    section.dispatchEvent(new Event("redrawn", { bubbles: true }));
  }

  function zoomTo(wanted) {
    zoom = Math.max(1, wanted);
    draw();
  }

  const zoomOut = zoomButton("−", "Zoom out", () => zoomTo(zoom / 3));
  const zoomIn = zoomButton("+", "Zoom in", () => zoomTo(zoom * 3));
  const fit = zoomButton("Fit", "Show all", () => zoomTo(1));
  section.querySelector(".heading").append(html("div", { class: "zoom" }, zoomOut, zoomIn, fit));

  const labels = chart.labels.map(({ y, text }) =>
    svg("text", { class: "small end", x: CHART.labelWidth - 8, y }, text),
  );
  const side = svg("svg", { width: CHART.labelWidth, height }, labels);
  section.append(html("div", { class: "chart" }, side, scroller));

  draw();
  window.addEventListener("resize", draw);

  return (thunk) => {
    marked = chart.spanOf(thunk);
    placeCursor();
  };
}
