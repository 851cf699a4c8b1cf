// Layers, and whether the merged /etc/passwd names the user `app`. Archives and each runtime's store must agree on all.
import { accounts } from './images.ts';

const withApp = 'app:x:1000:1000::/:/bin/sh\n';
const without = 'root:x:0:0::/:/bin/sh\n';
const etc = (files) => ({ '/etc': null, ...files });

export const layerCases = {
  'a lower file shows through': { layers: [accounts, etc({ '/etc/hosts': '' })], found: true },
  'an upper file wins': { layers: [accounts, etc({ '/etc/passwd': without })], found: false },
  'a whiteout': { layers: [accounts, etc({ '/etc/.wh.passwd': '' })], found: false },
  'a whiteout of the directory': { layers: [accounts, { '/.wh.etc': '' }], found: false },
  'a directory that is made anew': { layers: [accounts, { '/.wh.etc': '' }, etc({ '/etc/hosts': '' })], found: false },
  'a file that is made anew': {
    layers: [accounts, etc({ '/etc/.wh.passwd': '' }), etc({ '/etc/passwd': withApp })],
    found: true,
  },
  'an opaque directory': {
    layers: [accounts, etc({ '/etc/.wh..wh..opq': '' }), etc({ '/etc/hosts': '' })],
    found: false,
  },
  'a file in an opaque directory': {
    layers: [accounts, etc({ '/etc/.wh..wh..opq': '', '/etc/passwd': withApp })],
    found: true,
  },
  'an opaque directory far above': {
    layers: [
      etc({ '/etc/passwd': { link: '/a/b/users' }, '/a/b/users': withApp }),
      { '/a': null, '/a/.wh..wh..opq': '', '/a/b': null },
    ],
    found: false,
  },
  'a hard link': {
    layers: [etc({ '/etc/users': withApp, '/etc/passwd': { hardLink: '/etc/users' } }), etc({ '/etc/users': without })],
    found: true,
  },
  'a linked directory': { layers: [{ '/usr/etc/passwd': withApp, '/etc': { link: 'usr/etc' } }], found: true },
  'a link that climbs past the root': {
    layers: [etc({ '/users': withApp, '/etc/passwd': { link: '../../../../../../../../../users' } })],
    found: true,
  },
  'a file that is written through a link': {
    layers: [{ '/usr/etc': null, '/etc': { link: 'usr/etc' }, '/etc/passwd': withApp }],
    found: true,
  },
  'dots after a link': {
    layers: [
      etc({
        '/a/b': null,
        '/a/users': withApp,
        '/users': without,
        '/l': { link: '/a/b' },
        '/etc/passwd': { link: '/l/../users' },
      }),
    ],
    found: true,
  },
  "a link to the node's own file": { layers: [etc({ '/etc/passwd': { link: '/outside/passwd' } })], found: false },
};

/** Each case as an image that runs as `app`. */
export const layerImages = Object.entries(layerCases).map(([title, { layers, found }], index) => ({
  title,
  found,
  image: { name: `example.test/case-${index}:1`, layers, User: 'app', Cmd: null },
}));

/** `lines` are the verdicts on a store that holds `layerImages`. */
export function assertLayerVerdicts(t, lines) {
  for (const { title, found, image } of layerImages) {
    t.same(
      lines.filter((line) => line.includes(image.name)),
      found ? [] : [`image.user critical ${image.name}`],
      title,
    );
  }
}
