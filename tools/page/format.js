// Formats numbers and names for display.
"use strict";

/** Formats three significant digits, in the largest unit that fits. */
function inUnits(value, step, units) {
  let unit = 0;
  for (; Math.abs(value) >= step && unit < units.length - 1; unit++) {
    value /= step;
  }
  const rounded = Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3));
  return `${rounded} ${units[unit]}`;
}

function formatTime(microseconds) {
  return microseconds === 0 ? "0" : inUnits(microseconds * 1000, 1000, ["ns", "µs", "ms", "s"]);
}

function formatBytes(bytes) {
  return inUnits(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
}

function formatFlops(flops) {
  return inUnits(flops, 1000, ["flop", "kflop", "Mflop", "Gflop", "Tflop", "Pflop"]);
}

function formatCount(count) {
  return count.toLocaleString("en");
}

function formatComplex([real, imaginary]) {
  const part = (value) => Number(value.toPrecision(6));
  const sign = imaginary < 0 ? "" : "+";
  return imaginary === 0 ? `${part(real)}` : `${part(real)}${sign}${part(imaginary)}i`;
}

/** Cuts the middle, since similar names differ at either end. */
function shorten(name, most) {
  const letters = [...name];
  if (letters.length <= most) {
    return name;
  }
  const tail = Math.floor((most - 1) / 2);
  const kept = [...letters.slice(0, most - 1 - tail), "…", ...letters.slice(letters.length - tail)];
  return kept.join("");
}
