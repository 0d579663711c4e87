// What the model says. See script.py.
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const WORDS_BEFORE_HOLD = new Map([
  ["hold", 4],
  ["mute", 0],
]);
const SLOW_MS = 8000;

/**
 * @param {string} file
 * @param {AbortSignal} [signal]
 */
async function hold(file, signal) {
  console.log(`holding ${file}`);
  try {
    while (!existsSync(file)) await sleep(20, undefined, { signal });
  } catch (error) {
    console.log(`stopped ${file}`);
    throw error;
  }
}

/**
 * The answer to the last of the user's messages.
 * @param {string[]} turns
 * @param {AbortSignal} [signal]
 */
export async function* tokens(turns, signal) {
  const [verb, ...file] = turns[turns.length - 1].split(" ");
  if (verb === "boom") throw new Error("model exploded");
  if (verb === "slow") console.log(`holding ${file.join(" ")}`);
  const words = `Turn ${turns.length}: you said ${verb}. Have a nice day.`.split(/(?<= )/);
  for (const [count, word] of words.entries()) {
    if (count === WORDS_BEFORE_HOLD.get(verb)) await hold(file.join(" "), signal);
    await sleep(verb === "slow" ? SLOW_MS / words.length : 10);
    yield word;
  }
}
