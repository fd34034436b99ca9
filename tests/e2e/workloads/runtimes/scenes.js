// JavaScript of many kinds, each beneath a function with its name. Usage: scenes.js SCENE,... MS.
// It starts when it has read a line, and ends when it has read another.
"use strict";
const cluster = require("cluster");
const fs = require("fs");
const vm = require("vm");
const { once } = require("events");
const { Worker, isMainThread, workerData } = require("worker_threads");

function crunch(turns) {
  let sum = 0;
  for (let turn = 0; turn < turns; turn++) sum = (sum + (turn ^ sum)) | 0; // crunching
  return sum;
}

function used() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

function repeat(scene, ms) {
  for (const end = used() + ms; used() < end;) scene();
}

function left(turns) {
  return crunch(turns) + 1; // going left
}

function right(turns) {
  return crunch(turns) + 2; // going right
}

function choose(turns) {
  const first = left(turns); // choosing left
  return first + right(3 * turns); // choosing right
}

let chosen = 0;
function branches() {
  for (let turn = 0; turn < 50; turn++) chosen ^= choose(500 + (chosen & 1));
}

// Each function is new, and gets the place of one that the collector has moved or freed.
let made = 0;
function create(name) {
  return vm.runInThisContext(`// ${made++}
    (function ${name}Outer(turns) {
      function ${name}Inner(turn) { return Math.imul(turn, turn) % 7; }
      let sum = 0;
      for (let turn = 0; turn < turns; turn++) sum += ${name}Inner(turn);
      if (${made % 8 === 0}) gc();
      return sum;
    })`, { filename: `${name}.js` });
}

function first() {
  return create("first")(made % 3 ? 20000 : 600000) + 1;
}

function other() {
  return create("other")(made % 3 ? 20000 : 600000) + 1;
}

function churn() {
  return first() + other();
}

const TEXT = "ab".repeat(300);
function matching() {
  return /(?:a|b)*(?:a|b)*c/y.test(TEXT) + 1;
}

// (func $spin (param $turns i32) (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) 1))))
//   (call $back))
const MODULE = Buffer.from(
  "0061736d01000000" + "01080260000060017f00" + "020701016101620000" + "03020101" +
  "070801047370696e0001" + "0a12011000" + "0340200041016b22000d000b" + "10000b", "hex");
let instance;

function back() {
  return crunch(100000) + 1;
}

function assembly() {
  instance ??= new WebAssembly.Instance(new WebAssembly.Module(MODULE), { a: { b: back } });
  instance.exports.spin(200000);
}

function* produce() {
  for (;;) yield crunch(20000);
}

const produced = produce();
function resuming() {
  return JSON.stringify({ toJSON() { return produced.next().value; } });
}

function inThread() {
  return crunch(100000) + 1;
}

function inOtherThread() {
  return crunch(100000) + 1;
}

function inWorker() {
  return crunch(100000) + 1;
}

const SCENES = { branches, churn, matching, assembly, resuming, inThread, inOtherThread };

async function main(scenes, ms) {
  const worker = scenes.includes("cluster") && cluster.fork();
  if (worker) await once(worker, "message");
  fs.writeSync(1, "ready\n");
  fs.readSync(0, Buffer.alloc(1));
  for (const scene of scenes) {
    if (scene === "cluster") {
      worker.send(ms);
      await once(worker, "message");
    } else if (scene === "threads") {
      await Promise.all(["inThread", "inOtherThread"].map((name) => once(
        new Worker(__filename, { workerData: [name, ms] }), "exit")));
    } else {
      repeat(SCENES[scene], ms);
    }
  }
  fs.writeSync(1, "done\n");
  fs.readSync(0, Buffer.alloc(1));
  process.exit();
}

if (cluster.isWorker) {
  process.on("message", function serve(ms) {
    repeat(inWorker, ms);
    process.send("done");
  });
  process.send("ready");
} else if (isMainThread) {
  main(process.argv[2].split(","), Number(process.argv[3]));
} else {
  // The CPU time is the whole process's. A turn takes at least a fifteenth of a millisecond.
  for (let turn = 0; turn < 15 * workerData[1]; turn++) SCENES[workerData[0]]();
}
