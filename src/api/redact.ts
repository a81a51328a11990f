/** The form of a URI that may be shown and stored. */

/** Drops the user, password and query, which is where secrets travel. Works on URIs that do not parse, too. */
export function redact(uri: string): string {
  return uri.replace(/^([^:/?]+:\/\/)[^/?]*@/, '$1').replace(/\?.*/s, '');
}
