// The timeline of measured times, with a track for each branch.
"use strict";

const TRACK = { height: 24, barHeight: 21 };

function timeSpanOf(thunk) {
  return "measured_us" in thunk ? { start: thunk.start_us, length: thunk.measured_us } : undefined;
}

function showTimeline(section) {
  const length = greatest(timedThunks, (thunk) => thunk.start_us + thunk.measured_us);
  if (length === 0) {
    return () => {};
  }

  section.hidden = false;
  section.querySelector(".heading p").append(
    ` That gives ${formatTime(length)}; a whole run takes ${formatTime(plan.run_us)}.`,
  );

  return showChart(section, {
    length,
    height: plan.branches * TRACK.height,
    leastStep: 0.001,
    tickText: (microseconds) => formatTick(microseconds, length),
    spanOf: timeSpanOf,
    labels: Array.from({ length: plan.branches }, (_, branch) => ({
      y: branch * TRACK.height + 15,
      text: `branch ${branch}`,
    })),
    boxes: timedThunks.map((thunk) => ({
      ...timeSpanOf(thunk),
      y: thunk.branch * TRACK.height + 1,
      height: TRACK.barHeight,
      name: thunk.source,
      tooltip: tooltipOf(thunk),
      thunk,
      shows: [thunk.index],
    })),
  });
}

/** Keeps all digits, since neighbouring ticks differ only in the last digits when zoomed in. */
function formatTick(microseconds, length) {
  const [divisor, unit] = length >= 1000 ? [1000, "ms"] : [1, "µs"];
  return `${Number((microseconds / divisor).toPrecision(9))} ${unit}`;
}
