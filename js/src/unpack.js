/** @import { Payload } from "./types" */

/**
 * @param {ArrayBufferView} gzipped
 * @returns {Promise<Payload>}
 */
export function unpack(gzipped) {
  const stream = new Blob([/** @type {BlobPart} */ (gzipped)]).stream();
  return new Response(stream.pipeThrough(new DecompressionStream("gzip"))).json();
}
