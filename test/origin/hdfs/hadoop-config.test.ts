import { describe, expect, test } from 'vitest';
import { loadHadoopConfig } from '../../../src/origin/hdfs/hadoop-config.ts';
import { Mounts } from '../../../src/origin/mounts.ts';
import { failure, HASTY, signal } from '../harness.ts';
import { configured, property } from './site-files.ts';

describe('configuration', () => {
  const load = (files) => loadHadoopConfig({ ...configured(files), PORT: '1' }, new Mounts(HASTY), signal);

  test('XML is read as Hadoop reads it', async () => {
    const variable = (name) => `\${${name}}`;
    const config = await load({
      'core-site.xml': `\uFEFF<?xml version="1.0"?>\r\n<?xml-stylesheet href="c.xsl"?>\r\n
        <configuration xmlns:xi="http://www.w3.org/2001/XInclude">
          ${property('\r\n host ', ' <![CDATA[nn]]>\r\n', '<final>true</final>')} ${property('later', 'core')}
          <!-- ${property('commented', 'x')} --> ${property('loop', variable('loop'))}
          <xi:include href="more.xml"/> <xi:include href="none.xml"><xi:fallback/></xi:include>
        </configuration>`,
      'more.xml': `<configuration>${property('address', `${variable('host')}:${variable('env.PORT')}`)}</configuration>`,
      'hdfs-site.xml': `<configuration>${property('host', 'x')}${property('later', '007&amp;')}</configuration>`,
    });
    expect(['address', 'later', 'commented', 'loop'].map(config)).toEqual([
      'nn:1',
      '007&',
      undefined,
      variable('loop'),
    ]);
  });

  const site = (xml) => `<configuration xmlns:xi="http://www.w3.org/2001/XInclude">${xml}</configuration>`;
  const include = (href, fallback) =>
    `<xi:include href="${href}">${fallback === undefined ? '' : `<xi:fallback>${fallback}</xi:fallback>`}</xi:include>`;
  const [right, wrong] = [property('a', 'right'), property('a', 'wrong')];

  test.each(['file://', 'file:', 'FILE://localhost', ''])('an include of %s/PATH is read', async (scheme) => {
    const { HADOOP_CONF_DIR: elsewhere } = configured({ 'a b.xml': site(right) });
    const href = `${scheme}${elsewhere}/${scheme ? 'a%20b' : 'a b'}.xml`;
    expect((await load({ 'core-site.xml': site(include(href, wrong)) }))('a')).toBe('right');
  });

  test.each([
    ['a fallback', include('none.xml', right)],
    ['a fallback for a URL', include('file:///nonexistent/none.xml', right)],
    ['an include in a fallback', include('none.xml', include('none.xml', include('sub/right.xml')))],
    ['an include beside its includer', include('sub/near.xml')],
    ['an include from the configuration folder', include('sub/top.xml')],
    ['attributes', '<property name="a" value="right"/>'],
    ['attributes that are final', `<property name="a" value="right" final="true"/>${wrong}`],
    ['an attribute and an element', '<property name="a" value="wrong"><value>right</value></property>'],
    ['a final property with no value', `${right}<property><name>a</name><final>true</final></property>${wrong}`],
    ['text in pieces', property('a', 'r<!-- x -->i<![CDATA[g]]>&#104;&#x74;')],
    ['an element around properties', `<properties>${right}</properties>`],
  ])('a value is taken from %s', async (_, xml) => {
    const included = {
      'sub/right.xml': right,
      'sub/near.xml': include('right.xml'),
      'sub/top.xml': include('sub/right.xml'),
    };
    expect((await load({ 'core-site.xml': site(xml), ...included }))('a')).toBe('right');
  });

  test.each([
    ['<xi:include href="none.xml"><other/></xi:include>', 'none.xml'],
    [include('none.xml', include('neither.xml')), 'neither.xml'],
    [include('http://me:hush@config.test/site.xml', wrong), 'http://config.test/site.xml'],
    [include('file://far/site.xml'), 'file://far/site.xml'],
  ])('%s is refused by name', async (xml, culprit) => {
    expect(await failure(load({ 'core-site.xml': site(xml) }), 'CONFIG')).toContain(culprit);
  });

  test.each([
    '<configuration><hush></configuration>',
    '<configuration><include href="core-site.xml"/></configuration>',
    '<configuration><include href="none.xml"/></configuration>',
  ])('%s is a configuration error', async (xml) => {
    await failure(load({ 'core-site.xml': xml }), 'CONFIG');
  });
});
