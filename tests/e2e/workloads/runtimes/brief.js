// Calls so brief that much of the time goes to prologues. It says "ready" once they are warm.
"use strict";

function inner(number) {
  return number + 1;
}

function middle(number) {
  return inner(number) + 1;
}

function outer(number) {
  return middle(number) + 1;
}

function main() {
  for (let turn = 0; ; turn = (outer(turn & 0xffff) & 0) + turn + 1) {
    if (turn === 1000000) require("fs").writeSync(1, "ready\n");
    if (turn === 2000000) turn = 1000001;
  }
}

main();
