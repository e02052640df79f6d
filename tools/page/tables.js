// Two tables: measured times against the roofline, and the contractions.
"use strict";

const TABLE_LETTERS = 28;

/** A column has a `title` and a `cell`, and a row has at least its `thunk`. */
function showTable(section, columns, rows) {
  const alignment = (column) => (column.isNumber ? { class: "number" } : {});
  const titles = columns.map((column) => html("th", alignment(column), column.title));
  const head = html("thead", {}, html("tr", {}, titles));

  const lines = rows.map((row) => {
    const cells = columns.map((column) => html("td", alignment(column), column.cell(row)));
    return html("tr", thunkAttributes(row.thunk), cells);
  });

  const table = html("table", {}, head, html("tbody", {}, lines));
  const scroller = html("div", { class: "scroller" }, table);
  section.append(scroller);

  return (thunk) => {
    const line = lines[rows.findIndex((row) => row.thunk === thunk)];
    if (line) {
      const y = line.offsetTop - head.offsetHeight;
      const height = line.offsetHeight + head.offsetHeight;
      reveal(scroller, { x: scroller.scrollLeft, y, width: 0, height });
    }
  };
}

function shortName(name) {
  return fill(nameText(shorten(name, TABLE_LETTERS)), { title: name }, []);
}

function rooflineBar(thunk, longest) {
  const part = (kind, time) =>
    html("span", { class: kind, style: `width: ${(100 * time) / longest}%` });

  return html(
    "div",
    { class: "bar" },
    part("floor", Math.min(thunk.floor_us, thunk.measured_us)),
    part("lost", Math.max(0, timeLost(thunk))),
  );
}

function ratioText(thunk) {
  const ratio = thunk.measured_us / thunk.floor_us;
  return Number.isFinite(ratio) ? `${ratio.toFixed(ratio < 100 ? 1 : 0)}×` : "";
}

function showRoofline(section) {
  if (timedThunks.length === 0) {
    return () => {};
  }

  const longest = greatest(timedThunks, (thunk) => thunk.measured_us);
  const number = (title, text) => ({ title, isNumber: true, cell: ({ thunk }) => text(thunk) });
  const columns = [
    number("#", (thunk) => thunk.index),
    { title: "Thunk", cell: ({ thunk }) => [swatch(thunk.family), shortName(thunk.source)] },
    { title: "Solver", cell: ({ thunk }) => thunk.solver },
    number("Lost", (thunk) => (timeLost(thunk) > 0 ? formatTime(timeLost(thunk)) : "none")),
    number("Measured", (thunk) => formatTime(thunk.measured_us)),
    number("Roofline", (thunk) => formatTime(thunk.floor_us)),
    number("Ratio", ratioText),
    { title: "Bound by", cell: ({ thunk }) => thunk.bound },
    { title: "Roofline, then time lost", cell: ({ thunk }) => rooflineBar(thunk, longest) },
  ];

  section.hidden = false;
  return showTable(section, columns, worstFirst().map((thunk) => ({ thunk })));
}

function operandLines(work) {
  return operandsOf(work).map(({ access, label, layout }) =>
    html(
      "div",
      {},
      html("span", { class: "note" }, `${label} `),
      `${access.type} `,
      access.place === "chip" ? "on chip" : shortName(access.buffer),
      layout && html("span", { class: "note" }, ` ${layout}`),
    ),
  );
}

function showContractions(section) {
  const rows = plan.thunks.flatMap((thunk) =>
    (thunk.members ?? [thunk]).filter((work) => "m" in work).map((work) => ({ thunk, work })),
  );
  if (rows.length === 0) {
    section.append(note("The plan has no contraction."));
    return () => {};
  }

  const columns = [
    { title: "#", isNumber: true, cell: ({ thunk }) => thunk.index },
    { title: "Dot", cell: ({ thunk, work }) => [swatch(thunk.family), shortName(work.source)] },
    { title: "Solver", cell: ({ thunk }) => thunk.solver },
    { title: "Sizes", cell: ({ work }) => sizesText(work) },
    { title: "Operands", cell: ({ work }) => operandLines(work) },
  ];
  return showTable(section, columns, rows);
}
