/* Tells apart processes of one name, such as the steps of a build, by a word of their arguments. */
/* exported findDetails */

const TEMPORARY_FILE = /(^|=)(\/var)?\/tmp\/[^/]*$/;
const FILE_NAME = /[^/.]\.[a-z][\w+]{0,5}$/i;

/**
 * The word that fewest of the others have. Of those, a file's name says more than an option, and
 * that more than the name of a temporary file.
 * @param {string[]} words @param {Map<string, number>} uses @param {number} namesakes
 */
function chooseWord(words, uses, namesakes) {
  let best = { word: "", cost: Infinity };
  for (const word of words) {
    const shared = uses.get(word) || 0;
    const isFile = FILE_NAME.test(word) && !word.startsWith("-");
    if (namesakes > 1 ? shared === namesakes : !isFile) continue;
    const cost = (TEMPORARY_FILE.test(word) ? 4 * namesakes : 0) + 4 * shared +
                 2 * Number(word.startsWith("-")) + Number(!isFile);
    if (cost < best.cost) best = { word, cost };
  }
  return baseName(best.word) || best.word;
}

/**
 * By process: the word, or "". Only a page that was exported with --arguments has any.
 * @param {About["processes"]} processes
 */
function findDetails(processes) {
  const words = processes.map((process) => [...new Set(process.arguments.split(" ").slice(1))]);
  /** @type {Map<string, {count: number, uses: Map<string, number>}>} */
  const byName = new Map();
  const groups = processes.map(({ name, first }, index) => {
    const group = byName.get(name) || { count: 0, uses: new Map() };
    byName.set(name, group);
    if (first !== index) return group;
    group.count++;
    for (const word of words[index]) group.uses.set(word, (group.uses.get(word) || 0) + 1);
    return group;
  });
  return groups.map(({ uses, count }, index) => chooseWord(words[index], uses, count));
}
