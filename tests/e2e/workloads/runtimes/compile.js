// Runs Debian's tsc on a small program, which makes it check all of its standard declarations.
// It starts when it has read a line, and ends when it has read another.
"use strict";
const fs = require("fs");

fs.writeFileSync("small.ts", "export const sum = (all: number[]) => all.reduce((a, b) => a + b);\n");
process.argv.splice(2, Infinity, "small.ts");
process.on("exit", (status) => {
  fs.writeSync(1, status ? "failed\n" : "done\n");
  fs.readSync(0, Buffer.alloc(1));
});
fs.writeSync(1, "ready\n");
fs.readSync(0, Buffer.alloc(1));
require("/usr/bin/tsc");
