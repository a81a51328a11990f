import { expect, test } from 'vitest';
import { overlay } from '../../src/api/settings.ts';

const agent = { AWS_ACCESS_KEY_ID: 'a', AWS_SECRET_ACCESS_KEY: 'b', AWS_SESSION_TOKEN: 'c', AWS_REGION: 'r' };

test.each(['AWS_ACCESS_KEY_ID', 'AWS_PROFILE', 'AWS_ROLE_ARN'])(
  "a caller's %s hides the agent's credentials",
  (name) => {
    expect(overlay(agent, { [name]: 'theirs' })).toEqual({ [name]: 'theirs', AWS_REGION: 'r' });
  },
);

test("a caller's variable overrides the agent's, though the agent's ranks higher", () => {
  const theirs = { AWS_ENDPOINT_URL: 'theirs', HADOOP_USER_NAME: 'theirs' };
  expect(overlay({ AWS_ENDPOINT_URL_S3: 'ours', HADOOP_TOKEN: 'ours' }, theirs)).toEqual(theirs);
});

test('empty and foreign variables of a caller change nothing', () => {
  expect(overlay(agent, { AWS_PROFILE: '', HOME: 'theirs' })).toEqual(agent);
});

test("a caller's proxy hides all of the agent's, in either case", () => {
  expect(overlay({ https_proxy: 'ours', NO_PROXY: '*' }, { HTTPS_PROXY: 'theirs' })).toEqual({ HTTPS_PROXY: 'theirs' });
});
