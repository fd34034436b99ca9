// Calls functions with names of every kind TURNS times. Beneath the last call, it prints V8's own
// backtrace and waits for a line. With "discard", V8 has by then thrown their code away.
// Usage: parked.js TURNS [discard].
"use strict";
const fs = require("fs");
const vm = require("vm");

let turnsLeft = Number(process.argv[2]);
const assumed = { step: 1 };

function park() {
  if (process.argv[3] === "discard") assumed.step = "text";
  Error.stackTraceLimit = Infinity;
  Error.prepareStackTrace = (error, sites) => sites.map(
    (site) => [site.getFunctionName(), site.getFileName(), site.getLineNumber()]);
  fs.writeSync(1, JSON.stringify(new Error().stack) + "\n");
  fs.readSync(0, Buffer.alloc(1));
}

// No compiler sees through a proxy, so the call of `park` surprises none of the code above it.
const countDown = new Proxy(function counting() {
  if (--turnsLeft === 0) park();
  return 1;
}, {});

class Shop {
  constructor() {
    this.stock = this.price + 1;
  }

  get price() {
    return Shop.größe() + assumed.step;
  }

  static größe() {
    return 価格() + assumed.step;
  }
}

function 価格() {
  return 𠮷() + assumed.step;
}

function 𠮷() {
  return Shop.inferred() + assumed.step;
}

Shop.inferred = function () {
  return countDown() +
    assumed.step;
};

// A script keeps the very string that names it: here a pair, a slice and a pair of two widths.
// Their lines end in each of the ways that JavaScript knows.
const [paired, sliced, wide] = [
  ["paired", "/a/rather/long/folder/" + "paired.js".repeat(process.pid > 0), "\r\n", 0],
  ["sliced", "xx/another/long/folder/sliced.jsxx".slice(2, -2), "\r", 100],
  ["wide", "/a/rather/long/folder/" + "価格.js".repeat(process.pid > 0), "\u2028", 70000],
].map(([name, filename, end, lineOffset]) => vm.runInThisContext(
  ["", "", `(function ${name}(next) {`, "return next() + 1; })"].join(end),
  { filename, lineOffset }));
const evaluated = (0, eval)("\n(function evaluated(next) {\nreturn next() + 1; })");

// The names of so many shared variables are in a table, and its code needs wide operands.
const variables = Array.from({ length: 300 }, (_, number) => `v${number}`);
const crowded = vm.runInThisContext(
  `(function crowded(next) {\n${variables.map((name) => `let ${name} = 1;\n`).join("")}` +
  `return next(() => ${variables.join("+")});\n})`, "crowded.js");

function scripts(imported) {
  return paired(() => sliced(() => wide(() => evaluated(() => imported(() => new Shop().stock)))));
}

function drive(imported) {
  while (turnsLeft > 0) crowded(() => scripts(imported));
}

fs.writeFileSync(`${__dirname}/a module.mjs`,
                 "export function imported(next) {\n  return next() + 1;\n}\n");
import("./a module.mjs").then(({ imported }) => drive(imported));
