// The panel of details for the selected thunk. A `work` is a thunk, or a member of a fused thunk.
"use strict";

const EPILOGUE_OPERANDS = ["lhs_scale", "rhs_scale", "bias", "auxiliary", "result_scale"];
const ADDEND_ACCESS = 3;

/** Pairs of a term and its value, which is `false` or `undefined` to leave the pair out. */
function facts(pairs) {
  const present = pairs.filter(([, value]) => value !== false && value !== undefined);
  const items = present.map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]);
  return html("dl", { class: "facts" }, items);
}

function placeText(access) {
  const block = blocks.get(access.block);
  const place = block ? `arena at ${formatCount(block.offset)}` : access.place;
  const start = access.offset === 0 ? "" : `, from element ${formatCount(access.offset)}`;
  return access.place === "chip" ? "on chip" : place + start;
}

function descriptorText(work, matrix) {
  const batchStride = work.batch > 1 ? ` batch stride=${matrix.batch_stride}` : "";
  return `op=${matrix.op} ld=${matrix.ld}${batchStride}`;
}

/** Each access with its label, and with its descriptor or else its strides. */
function operandsOf(work) {
  const operands = work.accesses.map((access) => ({
    access,
    label: access.writes ? "writes" : "reads",
    layout: access.strides.length > 0 && `strides ${access.strides.join(", ")}`,
  }));

  const extras = EPILOGUE_OPERANDS.filter((extra) => extra in (work.epilogue ?? {}));
  extras.forEach((extra) => (operands[work.epilogue[extra]].label = extra.replace("_", " ")));
  if (work.kind !== "gemm") {
    return operands;
  }

  const hasAddend = operands[ADDEND_ACCESS]?.label === "reads";
  const addend = hasAddend ? [["C", { ...work.d, access: ADDEND_ACCESS }]] : [];
  const matrices = [["A", work.a], ["B", work.b], ...addend, ["D", work.d]];

  return [
    ...matrices.map(([label, matrix]) => ({
      access: work.accesses[matrix.access],
      label,
      layout: descriptorText(work, matrix),
    })),
    ...extras.map((extra) => operands[work.epilogue[extra]]),
  ];
}

function sizesText(work) {
  return `m=${work.m} n=${work.n} k=${work.k}${work.batch > 1 ? ` batch=${work.batch}` : ""}`;
}

function isOne(coefficient) {
  return coefficient[0] === 1 && coefficient[1] === 0;
}

function describeWork(work) {
  const axes = work.extents.map((extent, axis) => `${work.roles[axis]} ${extent}`);
  const operands = operandsOf(work).map(({ access, label, layout }) => [
    label,
    [
      `${access.type} `,
      nameText(access.buffer),
      html("span", { class: "note" }, ` ${placeText(access)}`),
      layout && html("div", {}, layout),
    ],
  ]);

  return facts([
    ["calls", work.target && nameText(work.target)],
    ["a rank sends", "sent_bytes" in work && formatBytes(work.sent_bytes)],
    ["sizes", "m" in work && sizesText(work)],
    ["axes", work.kind !== "gemm" && axes.length > 0 && axes.join(", ")],
    ["loop", work.calls > 1 && `${formatCount(work.calls)} calls`],
    ["order", work.swapped && "swapped, for a row-major result"],
    ...operands,
    ["accumulator", work.accumulator && work.accumulator + (work.tf32 ? ", TF32 allowed" : "")],
    ["alpha", work.alpha && !isOne(work.alpha) && formatComplex(work.alpha)],
    ["beta", work.beta?.some((part) => part !== 0) && formatComplex(work.beta)],
    ["activation", work.epilogue?.activation],
  ]);
}

function describeMember(member, position) {
  const summary = html("summary", {}, nameText(member.source), ` ${member.kind}`);
  return html("details", position === 0 ? { open: "" } : {}, summary, describeWork(member));
}

function thunkLinks(indices) {
  const links = indices.map((index) =>
    html(
      "button",
      { type: "button", "data-thunk": index, title: tooltipOf(plan.thunks[index]) },
      swatch(plan.thunks[index].family),
      index,
    ),
  );
  return links.length > 0 && html("div", { class: "links" }, links);
}

function describeCost(thunk) {
  const perSecond = (amount) => (amount / thunk.measured_us) * 1e6;
  const rate = (amount, format) => thunk.measured_us > 0 && `, at ${format(perSecond(amount))}/s`;

  return facts([
    ["measured", "measured_us" in thunk && formatTime(thunk.measured_us)],
    ["estimated", formatTime(thunk.estimated_us)],
    ["roofline", `${formatTime(thunk.floor_us)}, bound by ${thunk.bound}`],
    ["memory", [formatBytes(thunk.bytes), rate(thunk.bytes, formatBytes)]],
    ["arithmetic", thunk.flops > 0 && [formatFlops(thunk.flops), rate(thunk.flops, formatFlops)]],
  ]);
}

function describeOrder(thunk) {
  return facts([
    ["runs", thunk.once ? "once, when the weights are bound" : `on branch ${thunk.branch}`],
    ["waits for", thunkLinks(thunk.waits)],
    ["needs", thunkLinks(thunk.needs)],
    ["needed by", thunkLinks(thunk.neededBy)],
  ]);
}

function showDetails(aside) {
  const heading = (text) => html("h3", {}, text);
  aside.append(note("There is no thunk to select."));

  return (thunk) =>
    replaceContent(
      aside,
      html("h2", {}, swatch(thunk.family), nameText(thunk.source)),
      note(`Thunk ${thunk.index}: ${thunk.kind} by ${thunk.solver}`),
      thunk.reason && html("p", {}, `Why: ${thunk.reason}`),
      heading("Time"),
      describeCost(thunk),
      heading("Order"),
      describeOrder(thunk),
      thunk.members
        ? [heading(`${thunk.members.length} members`), thunk.members.map(describeMember)]
        : [heading("Operands"), describeWork(thunk)],
      thunk.fused.length > 0 && [
        heading("Also computes"),
        thunk.fused.map((name, position) => [position > 0 && ", ", nameText(name)]),
      ],
    );
}
