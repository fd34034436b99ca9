// Known call chains. Usage: chain.js MODE MILLISECONDS [FRAMES].
// It starts when it has read a line, and ends when it has read another.
"use strict";
const fs = require("fs");

function crunch(turns) {
  let sum = 0;
  for (let turn = 0; turn < turns; turn++) sum = (sum + (turn ^ sum)) | 0;
  return sum;
}

function work() {
  return crunch(5000000) + 1;
}

function nap() {
  fs.writeSync(1, "napping\n");
  for (;;) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
}

// Functions that each call the next.
function makeLevels(count) {
  let source = "const level0 = work;";
  for (let level = 1; level <= count; level++)
    source += `function level${level}() { return level${level - 1}() + 1; }\n`;
  return new Function("work", `${source} return level${count};`)(work);
}

function used() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

function outer(mode, ms) {
  for (const end = used() + ms; used() < end;) mode();
}

const [mode, ms, frames = 0] = process.argv.slice(2);
const deep = makeLevels(Number(frames));
fs.writeSync(1, "ready\n");
fs.readSync(0, Buffer.alloc(1));
outer({ work, nap, deep }[mode], Number(ms));
fs.writeSync(1, "done\n");
fs.readSync(0, Buffer.alloc(1));
