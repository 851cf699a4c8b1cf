// Stands in for the API server, for a real kube-proxy: it lists and watches the objects in a JSON file, over plain HTTP.
// Usage: api-stand-in.ts FILE PORT
import { readFileSync, watchFile } from 'node:fs';
import { createServer } from 'node:http';

const [file, port] = process.argv.slice(2);
const kinds = {
  services: ['v1', 'Service'],
  nodes: ['v1', 'Node'],
  endpointslices: ['discovery.k8s.io/v1', 'EndpointSlice'],
  servicecidrs: ['networking.k8s.io/v1', 'ServiceCIDR'],
};
const objects = (kind) => JSON.parse(readFileSync(file, 'utf8')).filter((object) => object.kind === kind);

createServer((request, response) => {
  const url = new URL(request.url, 'http://api');
  const [apiVersion, kind] = kinds[url.pathname.split('/').at(-1)] ?? [];
  response.writeHead(kind ? 200 : 404, { 'content-type': 'application/json' });
  if (!kind) return response.end('{}');
  if (!url.searchParams.has('watch')) {
    const items = objects(kind);
    return response.end(JSON.stringify({ apiVersion, kind: `${kind}List`, metadata: { resourceVersion: '1' }, items }));
  }
  response.flushHeaders();
  watchFile(file, { interval: 100 }, () => {
    for (const object of objects(kind)) response.write(`${JSON.stringify({ type: 'MODIFIED', object })}\n`);
  });
}).listen(Number(port), '127.0.0.1');
