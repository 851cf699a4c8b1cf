/** Reads a stream to its end, and rejects as soon as it passes the limit. */
export async function readAtMost(stream: AsyncIterable<Buffer>, maxMib: number): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of stream) {
    if ((size += chunk.length) > maxMib * 2 ** 20) throw new Error(`it is larger than the limit of ${maxMib} MiB`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}
