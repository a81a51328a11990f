/** Separates the part of a URL that names a file from the signature that grants access to it. */

/** Allows for a wrong clock, and for ranges that wait in the queue. */
const EXPIRY_MARGIN_MS = 5 * 60_000;
/** These mark temporary credentials or a policy, under which a signature may expire early. */
const MAY_END_EARLY = /^(x-amz-security-token|policy|si|skoid)$/i;

/**
 * For each well-known way to sign: the parameters that reveal it, and all that belong to it. Names with a vendor's
 * prefix come in any case: gsutil writes them in lower case.
 */
const SIGNATURES = [
  {
    marks: [/^X-Amz-Signature$/i, /^X-Amz-Credential$/i],
    parameters: /^X-Amz-(Algorithm|Credential|Date|Expires|Security-Token|Signature|SignedHeaders)$/i,
  },
  {
    marks: [/^X-Goog-Signature$/i, /^X-Goog-Credential$/i],
    parameters: /^X-Goog-(Algorithm|Credential|Date|Expires|Signature|SignedHeaders)$/i,
  },
  {
    marks: [/^Signature$/, /^AWSAccessKeyId$/],
    parameters: /^(AWSAccessKeyId|Expires|Signature|x-amz-security-token)$/,
  },
  { marks: [/^Signature$/, /^GoogleAccessId$/], parameters: /^(GoogleAccessId|Expires|Signature)$/ },
  // CloudFront
  { marks: [/^Signature$/, /^Key-Pair-Id$/], parameters: /^(Key-Pair-Id|Expires|Policy|Signature)$/ },
  // Azure
  { marks: [/^sig$/, /^sv$/], parameters: /^(sig|sv|ss|srt|sr|sp|st|se|si|sip|spr|skoid|sktid|skt|ske|sks|skv)$/ },
];

function signatureOf(url: URL) {
  if (url.search === '') return undefined;
  return SIGNATURES.find(({ marks }) => marks.every((mark) => parameterOf(url, mark) !== undefined));
}

function parameterOf(url: URL, name: RegExp): string | undefined {
  return [...url.searchParams].find(([key]) => name.test(key))?.[1];
}

export function isSigned(url: URL): boolean {
  return signatureOf(url) !== undefined;
}

/** The time until which new requests will surely be accepted, or zero if that is unknown. */
export function surelyValidUntilMs(url: URL): number {
  if (!isSigned(url)) return Infinity;
  if (parameterOf(url, MAY_END_EARLY) !== undefined) return 0;
  return statedExpiryMs(url) - EXPIRY_MARGIN_MS || 0;
}

/** NaN if there is none. */
function statedExpiryMs(url: URL): number {
  const signedAt = parameterOf(url, /^X-(Amz|Goog)-Date$/i);
  if (signedAt === undefined)
    return Date.parse(parameterOf(url, /^se$/) ?? '') || Number(parameterOf(url, /^Expires$/)) * 1000;
  const date = signedAt.replace(/^(\d{4})(\d\d)(\d\dT\d\d)(\d\d)/, '$1-$2-$3:$4:');
  return Date.parse(date) + Number(parameterOf(url, /^X-(Amz|Goog)-Expires$/i)) * 1000;
}

/** The URL without its password and signature. The user stays, since two users may be shown different files. */
export function withoutCredentials(url: URL): string {
  if (url.password === '' && url.search === '') return url.href;
  const bare = new URL(url);
  bare.password = '';
  const signature = signatureOf(url);
  if (signature !== undefined) {
    const pairs = url.search.slice(1).split('&');
    bare.search = pairs.filter((pair) => !signature.parameters.test(pair.replace(/=.*/, ''))).join('&');
  }
  return bare.href;
}
