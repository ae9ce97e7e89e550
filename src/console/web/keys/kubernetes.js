// Recognises Kubernetes' objects. The built-in kinds are stored as "k8s\0" and protobuf, and the others as JSON.

import { decode, escape } from "../bytes.js";
import { MESSAGES } from "./kubernetes-fields.js";

const MAGIC = "k8s\0";
const DEPTH_MAX = 40;

/** @typedef {[number: number, value: bigint | Bytes]} Field */

/** It throws if the bytes are no message. @type {(message: Bytes) => Field[]} */
function fieldsOf(message) {
  let at = 0;
  function varint() {
    for (let value = 0n, shift = 0n; shift < 70n && at < message.length; shift += 7n) {
      const byte = message.charCodeAt(at++);
      value |= BigInt(byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    throw new RangeError("not protobuf");
  }
  /** @type {Field[]} */
  const fields = [];
  while (at < message.length) {
    const tag = Number(varint());
    const length = [0, 8, tag % 8 === 2 ? Number(varint()) : 0, NaN, NaN, 4][tag % 8] ?? NaN;
    if (tag < 8 || !(at + length <= message.length)) throw new RangeError("not protobuf");
    fields.push([Math.floor(tag / 8), tag % 8 === 0 ? BigInt.asIntN(64, varint()) : message.slice(at, (at += length))]);
  }
  return fields;
}

/** @type {(message: Bytes, number: number) => string} */
const part = (message, number) => String(fieldsOf(message).findLast(([other]) => other === number)?.[1] ?? "");

/** @type {(value: Bytes) => { apiVersion: string, kind: string, name: string, namespace: string } | undefined} */
export function identify(value) {
  try {
    if (value.startsWith(MAGIC)) {
      const [type, metadata] = [part(value.slice(MAGIC.length), 1), part(part(value.slice(MAGIC.length), 2), 1)];
      return {
        apiVersion: decode(part(type, 1)),
        kind: decode(part(type, 2)),
        name: decode(part(metadata, 1)),
        namespace: decode(part(metadata, 3)),
      };
    }
    const { apiVersion, kind, metadata } = value.includes('"apiVersion"') ? JSON.parse(decode(value)) : {};
    if ([apiVersion, kind].every((text) => typeof text === "string")) {
      return { apiVersion, kind, name: String(metadata?.name ?? ""), namespace: String(metadata?.namespace ?? "") };
    }
  } catch {
    // It only looks like one.
  }
}

/** By its place too, since a damaged or encrypted one has no kind. @type {(key: Bytes, value: Bytes) => boolean} */
export const isSecret = (key, value) =>
  value !== "" && (key.includes("/secrets/") || identify(value)?.kind === "Secret");

/** @type {(line: string) => string} */
const indent = (line) => `  ${line}`;

/** @type {(bytes: Bytes) => string | string[]} */
const text = (bytes) => (bytes.includes("\n") ? escape(bytes, { keepsLines: true }).split("\n") : escape(bytes));

/** @type {(message: Bytes) => string} */
const time = (message) =>
  message
    ? new Date(Number(part(message, 1)) * 1000 + Number(part(message, 2)) / 1e6).toISOString().replace(".000", "")
    : "";

/** Messages that stand for one value. @type {Record<string, (message: Bytes) => string | string[]>} */
const SCALARS = {
  string: text,
  bytes: text,
  "meta.v1.Time": time,
  "meta.v1.MicroTime": time,
  "api.resource.Quantity": (message) => text(part(message, 1)),
  "util.intstr.IntOrString": (message) => text(part(message, 3) || part(message, 2)),
};

/** One line, or several. @type {(value: bigint | Bytes, type: string, depth: number) => string | string[]} */
function render(value, type, depth) {
  if (typeof value === "bigint") return String(type === "bool" ? value !== 0n : value);
  try {
    return (
      SCALARS[type]?.(value) ??
      (depth < DEPTH_MAX && (type || /[^ -~]/.test(value)) ? linesOf(value, type, depth + 1) : text(value))
    );
  } catch {
    return text(value);
  }
}

/** @type {(name: string, body: string | string[]) => string[]} */
const labelled = (name, body) => (typeof body === "string" ? [`${name}: ${body}`] : [`${name}:`, ...body.map(indent)]);

/** Much as YAML, with a number for a field that is not known. @type {(message: Bytes, type: string, depth: number) => string[]} */
function linesOf(message, type, depth) {
  // Without a schema, the first field of an object is still its metadata.
  const schema = (
    Object.hasOwn(MESSAGES, type) ? (MESSAGES[type] ?? "") : depth === 0 ? "1 metadata meta.v1.ObjectMeta" : ""
  )
    .split(",")
    .map((field) => field.split(" "));
  let previous = 0;
  return fieldsOf(message).flatMap(([number, value]) => {
    const [, name = `#${number}`, own = "", shape] = schema.find(([other]) => other === String(number)) ?? [];
    // As in kubectl. The other forms of the value have them.
    if (name === "managedFields") return [];
    const heading = shape && number !== previous ? [`${name}:`] : [];
    previous = number;
    if (shape === "map") {
      const entry = fieldsOf(String(value)).find(([other]) => other === 2)?.[1] ?? "";
      return [...heading, ...labelled(escape(part(String(value), 1)), render(entry, own, depth)).map(indent)];
    }
    const body = render(value, own, depth);
    if (shape === "list") return [...heading, ...[body].flat().map((line, index) => (index ? "    " : "  - ") + line)];
    return body.length ? labelled(name, body) : [];
  });
}

/** For an object in protobuf. @type {(value: Bytes) => string | undefined} */
export function readableFields(value) {
  const object = value.startsWith(MAGIC) ? identify(value) : undefined;
  if (!object) return undefined;
  const [version, group = "core"] = object.apiVersion.split("/").reverse();
  try {
    return linesOf(part(value.slice(MAGIC.length), 2), `${group.split(".")[0]}.${version}.${object.kind}`, 0).join(
      "\n",
    );
  } catch {
    return undefined;
  }
}
