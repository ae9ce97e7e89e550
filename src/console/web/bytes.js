// Keys and values are any bytes. These are their spellings, none of which loses anything.

const UTF8_RUN =
  /((?:[\0-\x7f]|[\xc2-\xdf][\x80-\xbf]|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf]|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf])[\x80-\xbf]){1,1024})|[^]/g;
/** What is invisible, passes for a space, or changes the order of the text. */
const UNPRINTABLE = /(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]/gu;
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** @type {(text: string) => Bytes} */
export function encode(text) {
  const [array, step] = [new TextEncoder().encode(text), 8192];
  let bytes = "";
  for (let at = 0; at < array.length; at += step) bytes += String.fromCharCode(...array.subarray(at, at + step));
  return bytes;
}

/** @type {(bytes: Bytes) => string} */
export const decode = (bytes) =>
  /[^\0-\x7f]/.test(bytes) ? decoder.decode(Uint8Array.from(bytes, (byte) => byte.charCodeAt(0))) : bytes;

/** @type {(byte: Bytes) => string} */
const digits = (byte) => byte.charCodeAt(0).toString(16).padStart(2, "0");
/** @type {(pair: string) => Bytes} */
const ofDigits = (pair) => String.fromCharCode(parseInt(pair, 16));
/** @type {(bytes: Bytes) => string} */
const escapeAll = (bytes) => bytes.replace(/[^]/g, (byte) => `\\x${digits(byte)}`);

/**
 * As the commands print a key: `\xNN` for a byte that is not printable text, and `\\` for a backslash.
 * @type {(bytes: Bytes, options?: { keepsLines?: boolean }) => string}
 */
export function escape(bytes, { keepsLines = false } = {}) {
  /** @type {(letter: string) => string} */
  const spell = (letter) => (keepsLines && "\n\t".includes(letter) ? letter : escapeAll(encode(letter)));
  return bytes.replace(UTF8_RUN, (all, run) =>
    run ? decode(run).replaceAll("\\", "\\\\").replace(UNPRINTABLE, spell) : escapeAll(all),
  );
}

/** @type {(text: string) => Bytes} */
export function unescape(text) {
  return encode(text).replace(/\\(\\|x[0-9a-fA-F]{2})?/g, (_, code) => {
    if (!code) throw new Error("A backslash must begin \\xNN, or be doubled.");
    return code === "\\" ? code : ofDigits(code.slice(1));
  });
}

/**
 * The bytes as text, if all of it can be seen and a text area gives it back unchanged.
 * @type {(bytes: Bytes) => string | undefined}
 */
export function plainText(bytes) {
  const text = decode(bytes);
  return text.replace(/[\n\t]/g, "").search(UNPRINTABLE) < 0 && encode(text) === bytes ? text : undefined;
}

/** @type {(name: string) => string} */
export const escapeName = (name) => escape(encode(name));

/** @type {(bytes: Bytes) => string} */
export const toHex = (bytes) =>
  Array.from(bytes, (byte, at) => (at === 0 ? "" : at % 16 ? " " : "\n") + digits(byte)).join("");

/** @type {(text: string) => Bytes} */
export function fromHex(text) {
  const all = text.replace(/\s/g, "");
  if (/[^0-9a-fA-F]/.test(all) || all.length % 2)
    throw new Error("Hex takes two digits for each byte, and nothing else but spaces.");
  return all.replace(/../g, ofDigits);
}

/** @type {(bytes: Bytes) => string} */
export function hexDump(bytes) {
  const line = (/** @type {Bytes} */ part, /** @type {number} */ index) =>
    `${(16 * index).toString(16).padStart(8, "0")}  ${toHex(part).padEnd(47)}  ${part.replace(/[^ -~]/g, "·")}`;
  return (bytes.match(/[^]{1,16}/g) ?? []).map(line).join("\n");
}

/** @type {(bytes: Bytes) => string} */
export const toUrl = (bytes) => bytes.replace(/[^\w/.~,-]/g, (byte) => `%${digits(byte)}`);
/** @type {(text: string) => Bytes} */
export const fromUrl = (text) => encode(text).replace(/%([0-9a-fA-F]{2})/g, (_, pair) => ofDigits(pair));

/**
 * The range of the keys that begin with a prefix. An end of one zero byte means that there is none.
 * @type {(prefix: Bytes) => { start: Bytes, end: Bytes }}
 */
export function rangeOf(prefix) {
  let last = prefix.length - 1;
  while (prefix[last] === "\xff") last--;
  const end = last < 0 ? "\0" : prefix.slice(0, last) + String.fromCharCode(prefix.charCodeAt(last) + 1);
  return { start: prefix || "\0", end };
}

/** @type {(path: Bytes) => Bytes} */
export const folderOf = (path) => path.slice(0, path.lastIndexOf("/") + 1);
