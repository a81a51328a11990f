/** In-memory HTTP, S3 and WebHDFS servers that fail on demand. Each is a subject for the conformance suite. */

import { createHash } from 'node:crypto';
import { encodePath } from '../../src/api/percent.ts';
import { awsSettings, SECRET, serve } from './harness.ts';

const BYTES_BEFORE_A_FAULT = 50_000;
const PAGE_ENTRIES = 1000;

/** What passes between a fake and its clients. Each fault in a queue fires once, and leaves the queue. */
class Wire {
  requests = [];
  requestFaults = [];
  bodyFaults = [];
  sentBytes = 0;

  listen(handler) {
    return serve((request, response) => {
      this.requests.push(request);
      const fault = this.requestFaults.shift();
      if (fault === 'reset') request.socket.destroy();
      else if (fault === 'busy') response.writeHead(503).end();
      else if (fault === 'closed for an hour') response.writeHead(503, { 'retry-after': 3600 }).end();
      else {
        const [path, query] = request.url.split('?');
        handler({ request, response, path: decodeURIComponent(path), query: new URLSearchParams(query) });
      }
    });
  }

  send(response, bytes) {
    if (response.req.method === 'HEAD') return response.end();
    const fault = bytes.length > BYTES_BEFORE_A_FAULT ? this.bodyFaults.shift() : undefined;
    const sent = fault === undefined ? bytes : bytes.subarray(0, BYTES_BEFORE_A_FAULT);
    this.sentBytes += sent.length;
    if (fault === undefined) response.end(sent);
    else response.write(sent, () => fault === 'cut' && response.socket.end());
  }

  /** Answers a GET or HEAD as RFC 9110 has it, but for conditions. */
  sendFile(request, response, { bytes, etag }) {
    const [, first, last] = /bytes=(\d+)-(\d*)/.exec(request.headers.range ?? '') ?? [];
    if (first === undefined) return this.send(response.writeHead(200, { etag, 'content-length': bytes.length }), bytes);
    const part = bytes.subarray(+first, last === '' ? undefined : +last + 1);
    if (part.length === 0) return response.writeHead(416).end();
    const range = `bytes ${first}-${+first + part.length - 1}/${bytes.length}`;
    this.send(response.writeHead(206, { etag, 'content-length': part.length, 'content-range': range }), part);
  }
}

function store() {
  const files = new Map();
  let fileId = 0;
  return {
    files,
    wire: new Wire(),
    async put(path, content) {
      const bytes = Buffer.from(content);
      const etag = `"${createHash('md5').update(bytes).digest('hex')}"`;
      files.set(path, { bytes, etag, fileId: ++fileId, mtimeMs: Date.now(), permission: '644' });
    },
    /** A file of any size that takes no memory. Its byte at each offset is that offset modulo 251. */
    putHuge(path, length) {
      const subarray = (start, end = length) =>
        Buffer.from(Array.from({ length: Math.min(end, length) - start }, (_, i) => (start + i) % 251));
      files.set(path, { bytes: { length, subarray }, etag: '"huge"', fileId: ++fileId, mtimeMs: 1, permission: '644' });
    },
    remove: async (path) => files.delete(path),
  };
}

export async function fakeHttp() {
  const fake = store();
  const base = await fake.wire.listen(({ request, response, path }) => {
    const file = fake.files.get(path.slice(1));
    if (request.headers.authorization) response.writeHead(401).end();
    else if (file === undefined) response.writeHead(404).end();
    else fake.wire.sendFile(request, response, file);
  });
  const uri = (path) => `${base}/${encodePath(path)}`;
  const intruder = async (path) => ({ uri: `${uri(path).replace('//', `//guest:${SECRET}@`)}?token=${SECRET}` });
  return { ...fake, base, uri, intruder };
}

/**
 * Goes by the key's id, and leaves signatures to the real server. It ignores If-Match, as some servers do.
 * `wrongRegion` is the status for a request that is signed for another region, and whether a header names the right one.
 */
export async function fakeS3({
  region = 'us-east-1',
  wrongRegion = { status: 301, header: true },
  listOnly = false,
  isPublic = false,
} = {}) {
  const fake = store();
  const tags = (fields) => Object.entries(fields).reduce((xml, [tag, text]) => `${xml}<${tag}>${text}</${tag}>`, '');

  function list(query) {
    const after = query.get('continuation-token') ?? '';
    const keys = [...fake.files.keys()].filter((key) => key.startsWith(query.get('prefix')) && key > after).sort();
    const page = keys.slice(0, PAGE_ENTRIES);
    const contents = page.map((key) => {
      const { bytes, etag, mtimeMs } = fake.files.get(key);
      const Key = encodeURIComponent(key).replaceAll('%20', '+');
      return tags({
        Contents: tags({ Key, ETag: etag, Size: bytes.length, LastModified: new Date(mtimeMs).toJSON() }),
      });
    });
    const more = keys.length > page.length ? tags({ IsTruncated: true, NextContinuationToken: page.at(-1) }) : '';
    return tags({ ListBucketResult: tags({ EncodingType: 'url' }) + more + contents.join('') });
  }

  const base = await fake.wire.listen(({ request, response, path, query }) => {
    const Message = `the token was ${request.headers['x-amz-security-token']}`;
    const fail = (status, Code, more) =>
      response.writeHead(status).end(tags({ Error: tags({ Code, Message, ...more }) }));
    const [, keyId, signedFor = region] = /Credential=(\w*)\/\d+\/([\w-]+)/.exec(request.headers.authorization) ?? [];
    // As a proxy it is given a whole URL, whose host may name the bucket.
    const file = fake.files.get(path.replace(/^http:\/\/bucket\.[^/]+\/|^(http:\/\/[^/]+)?\/bucket\//, ''));
    if (file?.kms) response.setHeader('x-amz-server-side-encryption', file.kms.type ?? 'aws:kms');
    if (signedFor !== region) {
      if (wrongRegion.header) response.setHeader('x-amz-bucket-region', region);
      if (wrongRegion.status === 301) fail(301, 'PermanentRedirect');
      else fail(400, 'AuthorizationHeaderMalformed', { Region: region });
    } else if (keyId === 'expired') fail(400, 'ExpiredToken');
    else if (keyId === '') fail(400, 'AuthorizationHeaderMalformed');
    else if (keyId === undefined && !isPublic) fail(403, 'AccessDenied');
    else if (keyId === 'guest' || (listOnly && !query.has('list-type'))) fail(403, 'AccessDenied');
    else if (file?.owner && file.owner !== keyId) fail(403, 'AccessDenied');
    else if (file?.kms && request.method === 'GET' && file.kms.user !== keyId) fail(...file.kms.refusal);
    else if (file?.slowDowns && file.slowDowns--) fail(503, 'SlowDown');
    else if (query.has('list-type')) response.end(list(query));
    else if (file === undefined) fail(404, 'NoSuchKey');
    else fake.wire.sendFile(request, response, file);
  });
  const settings = { AWS_ACCESS_KEY_ID: 'guest', AWS_SECRET_ACCESS_KEY: SECRET, AWS_SESSION_TOKEN: SECRET };
  const uri = (path) => `s3://bucket/${encodePath(path)}`;
  return { ...fake, base, env: awsSettings(base), uri, intruder: async () => ({ settings }) };
}

/** A NameNode and DataNode in one. As `httpFs` it sends files itself, with no length, and every failure is a 500. */
export async function fakeHdfs({ httpFs = false, paging = true, blockLocations = !httpFs } = {}) {
  const fake = store();
  /** `dataNodes` all hold every block, and are offered in this order. The last is this server. */
  const node = { standby: false, dataNodes: [] };

  /** As a real NameNode, which knows IP and IP:PORT, and passes over a host name in silence. */
  function chooseDataNode(excludes) {
    const named = (entry) =>
      node.dataNodes.find(({ ipAddr, xferPort }) => [ipAddr, `${ipAddr}:${xferPort}`].includes(entry));
    const excluded = excludes.split(',').map(named);
    return node.dataNodes.find((dataNode) => !excluded.includes(dataNode));
  }

  function statusOf(path, pathSuffix = '') {
    const file = fake.files.get(path);
    if (file === undefined) return { type: 'DIRECTORY', pathSuffix, length: 0, modificationTime: 0 };
    const { fileId, permission, bytes, mtimeMs } = file;
    const encBit = file.keyUser && true;
    return { type: 'FILE', pathSuffix, fileId, permission, encBit, length: bytes.length, modificationTime: mtimeMs };
  }

  const base = await fake.wire.listen(({ response, query, path: urlPath }) => {
    const path = urlPath.replace(/^\/(webhdfs\/v1|datanode)\/|\/$/g, '');
    // A file's id is a Java long.
    const json = (body) =>
      response.end(JSON.stringify(body, (_, x) => (typeof x === 'bigint' ? `${x}n` : x)).replace(/"(-?\d+)n"/g, '$1'));
    const fail = (status, exception) => {
      response.statusCode = httpFs && status === 403 ? 500 : status;
      json({ RemoteException: { exception, message: `the token was ${query.get('delegation')}` } });
    };
    const file = fake.files.get(path);
    const below = [...fake.files.keys()].filter((key) => key.startsWith(`${path}/`));
    const names = [...new Set(below.map((key) => key.slice(path.length + 1).split('/')[0]))].sort();
    const listed = (some) => ({ FileStatuses: { FileStatus: some.map((name) => statusOf(`${path}/${name}`, name)) } });
    const op = query.get('op');
    const offset = Number(query.get('offset'));

    if (node.standby) return fail(403, 'StandbyException');
    if (file === undefined && names.length === 0) return fail(404, 'FileNotFoundException');
    if (op === 'GETFILESTATUS') return json({ FileStatus: statusOf(path) });
    if (op === 'LISTSTATUS' && !paging) return json(listed(names));
    if (op === 'LISTSTATUS_BATCH' && paging) {
      const rest = names.filter((name) => name > (query.get('startAfter') ?? ''));
      const page = rest.slice(0, PAGE_ENTRIES);
      return json({ DirectoryListing: { partialListing: listed(page), remainingEntries: rest.length - page.length } });
    }
    if (op === 'GET_BLOCK_LOCATIONS' && blockLocations) {
      return json({ LocatedBlocks: { locatedBlocks: [{ locations: node.dataNodes }] } });
    }
    if (op !== 'OPEN') return fail(400, 'IllegalArgumentException');
    if (file.permission === '600' && query.get('user.name') !== 'owner') return fail(403, 'AccessControlException');
    if (offset > 0 && offset >= file.bytes.length) return fail(403, 'IOException');
    if (!httpFs && !urlPath.startsWith('/datanode/')) {
      const dataNode = chooseDataNode(query.get('excludedatanodes') ?? '');
      if (dataNode === undefined) return fail(403, 'IOException');
      const location = `http://${dataNode.hostName}:${dataNode.infoPort}/datanode/${encodePath(path)}?${query}`;
      return response.writeHead(307, { location }).end();
    }
    if (file.keyUser && file.keyUser !== query.get('user.name')) return fail(403, 'AuthorizationException');
    const part = file.bytes.subarray(offset, offset + Number(query.get('length')));
    fake.wire.send(response.writeHead(200, httpFs ? {} : { 'content-length': part.length, connection: 'close' }), part);
  });
  node.dataNodes.push({ hostName: '127.0.0.1', infoPort: +new URL(base).port, ipAddr: '127.0.0.9', xferPort: 9866 });
  return {
    ...fake,
    base,
    node,
    env: { HADOOP_USER_NAME: 'owner' },
    uri: (path) => `${base.replace('http', 'webhdfs')}/${encodePath(path)}`,
    async intruder(path) {
      fake.files.get(path).permission = '600';
      return { settings: { HADOOP_TOKEN: SECRET } };
    },
  };
}
