// node trace_processor.js FOLDER
// Runs the WebAssembly trace processor of the build of Perfetto's UI in FOLDER. Its requests come
// from standard input, and its replies go to standard output. It expects to be a browser's worker,
// so this supplies the parts of one that it uses.
'use strict';
const fs = require('fs');
const vm = require('vm');

const read = (name) => fs.readFileSync(`${process.argv[2]}/${name}`);

class XMLHttpRequest {
  open(method, name) { this.response = read(name); }
  send() {}
}

const worker = {
  XMLHttpRequest, TextDecoder, Uint8Array, performance, setTimeout, clearTimeout,
  console: new console.Console(process.stderr),
  crypto: require('crypto').webcrypto,
  location: { href: '' },
  importScripts() {},
};
worker.self = worker;
vm.runInNewContext(read('engine_bundle.js').toString(), worker);

const port = { postMessage: (reply) => process.stdout.write(reply) };
worker.onmessage({ data: port });
process.stdin.on('data', (data) => port.onmessage({ data }));
