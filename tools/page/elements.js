// Builds all DOM content. A string only ever becomes a text node, so no name can inject markup.
"use strict";

/** Children may be nested in arrays, and `false` or `undefined` stands for none. */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== false && child !== undefined) {
      element.append(child);
    }
  }
  return element;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function replaceContent(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

function nameText(name) {
  return html("span", { class: "name" }, name);
}

function swatch(family) {
  return html("span", { class: `swatch ${family}` });
}

function note(text) {
  return html("p", { class: "note" }, text);
}

/** Centres a rectangle of the scroller's content, along each axis on which it is out of sight. */
function reveal(scroller, { x, y, width, height }) {
  const { scrollLeft, scrollTop, clientWidth, clientHeight } = scroller;

  if (x < scrollLeft || x + width > scrollLeft + clientWidth) {
    scroller.scrollLeft = x - Math.max(0, clientWidth - width) / 2;
  }
  if (y < scrollTop || y + height > scrollTop + clientHeight) {
    scroller.scrollTop = y - Math.max(0, clientHeight - height) / 2;
  }
}
