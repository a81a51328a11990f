/** Tells the part of a URL that names a file from the part that only proves the right to read it. */

/** For each well-known way to sign: the parameters that reveal it, and all that belong to it. */
const SIGNATURES = [
  {
    marks: ['X-Amz-Signature', 'X-Amz-Credential'],
    parameters: /^X-Amz-(Algorithm|Credential|Date|Expires|Security-Token|Signature|SignedHeaders)$/,
  },
  {
    marks: ['X-Goog-Signature', 'X-Goog-Credential'],
    parameters: /^X-Goog-(Algorithm|Credential|Date|Expires|Signature|SignedHeaders)$/,
  },
  { marks: ['Signature', 'AWSAccessKeyId'], parameters: /^(AWSAccessKeyId|Expires|Signature|x-amz-security-token)$/ },
  { marks: ['Signature', 'GoogleAccessId'], parameters: /^(GoogleAccessId|Expires|Signature)$/ },
  // CloudFront
  { marks: ['Signature', 'Key-Pair-Id'], parameters: /^(Key-Pair-Id|Expires|Policy|Signature)$/ },
  // Azure
  { marks: ['sig', 'sv'], parameters: /^(sig|sv|ss|srt|sr|sp|st|se|si|sip|spr|skoid|sktid|skt|ske|sks|skv)$/ },
];

function signatureOf(url: URL) {
  return SIGNATURES.find(({ marks }) => marks.every((mark) => url.searchParams.has(mark)));
}

export function isSigned(url: URL): boolean {
  return signatureOf(url) !== undefined;
}

/** The URL without its password and signature. The user stays, since two users may be shown different files. */
export function identityOf(url: URL): string {
  const bare = new URL(url);
  bare.password = '';
  const signature = signatureOf(url);
  if (signature !== undefined) {
    const pairs = url.search.slice(1).split('&');
    bare.search = pairs.filter((pair) => !signature.parameters.test(pair.replace(/=.*/, ''))).join('&');
  }
  return bare.href;
}
