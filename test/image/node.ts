// A stand-in node for the checks' tables: the runtime and the API server are made up, and the images are really read.
import { Absent } from '../../probes/errors.ts';
import { apiPod } from '../../probes/host/api/objects.ts';
import { lookUpAccount } from '../../probes/host/images/accounts.ts';
import { ArchivedLayer } from '../../probes/host/images/archive-layer.ts';
import { Budget } from '../../probes/host/images/budget.ts';
import { imageConfig } from '../../probes/host/images/config.ts';
import { traceLaunch } from '../../probes/host/images/launch.ts';
import { MergedImage } from '../../probes/host/images/merged.ts';
import { runCases } from '../lab/cases.ts';
import { judge, kubeletFiles } from '../lab/host.ts';
import { accounts, build, elf, program } from './images.ts';

export const IMAGE = 'example.test/app:1';

/** An amd64 image with accounts, whose entrypoint `app` is `content`. */
export const appImage = (content = program(elf('amd64')), files = {}, config = {}) => ({
  layers: [accounts, { '/bin/app': content, ...files }],
  Entrypoint: ['app'],
  ...config,
});

export const lazyStore = Object.fromEntries(
  ['imageAccount', 'imageLaunch'].map((method) => [method, () => Promise.reject(new Absent('the store is lazy'))]),
);

export const waiting = (reason) => ({ state: { waiting: { reason } } });

/**
 * Judges a node with one image, and by default one pod that wants it and has no container yet.
 * `state` is `running` or the exit code of a container that was created. `use` may be `sandbox` or `none` instead,
 * and `api: false` takes the credentials away. `container`, `pod` and `status` are laid over the pod's JSON.
 * `age` is that of the sandbox and the container, and `ran` how long the container did, both in seconds.
 */
export async function judgeImage(t, check, staged) {
  const { image, use = 'pod', api = true, state, runtime = 'containerd', uname = 'x86_64', age = 0 } = staged;
  const built = await build({ architecture: 'amd64', ...appImage(), ...image });
  const config = imageConfig.parse(built.document);
  const layers = await Promise.all(built.tars.map((tar) => ArchivedLayer.read([tar], new Budget())));
  const seen = async (answer) => ({ value: await answer, unsure: staged.unsure ?? false });
  const names = use === 'pod' ? (staged.pods ?? ['web']) : [];
  const pods = names.map((name) =>
    apiPod.parse({
      metadata: { name, namespace: 'shop', uid: name },
      spec: { containers: [{ name: 'main', image: IMAGE, ...staged.container }], ...staged.pod },
      status: { phase: staged.phase, containerStatuses: [{ name: 'main', ...staged.status }] },
    }),
  );
  const createdAt = Date.now() - age * 1000;
  const container = { name: 'main', imageRef: built.id, state: state === 'running' ? state : 'exited', createdAt };
  const sandbox = {
    namespace: 'shop',
    ready: staged.phase !== 'Failed',
    createdAt,
    runtimeHandler: staged.pod?.runtimeClassName,
  };
  return judge(t, check, {
    files: { ...kubeletFiles, '/run/containerd/containerd.sock': '', ...staged.files },
    settings: { nodeName: 'node' },
    host: {
      identity: { hostname: 'node', architecture: uname },
      runtimeVersion: { name: runtime, version: '1' },
      runtimeStatus: { conditions: [], sandboxImage: use === 'sandbox' ? IMAGE : undefined },
      sandboxes: names.map((name) => ({ id: name, name, uid: name, ...sandbox })),
      containers: state === undefined ? [] : names.map((name) => ({ id: name, sandboxId: name, ...container })),
      containerDetails: {
        exitCode: state === 'running' ? 0 : state,
        ranMs: (staged.ran ?? 0) * 1000,
        invocation: api ? undefined : config.invocation,
      },
      images: [{ id: built.id, tags: [IMAGE], digests: [], pinned: false }],
      imageId: undefined,
      imageConfig: config,
      imageAccount: (_socket, _id, file, name) => seen(lookUpAccount(new MergedImage(layers), file, name)),
      imageLaunch: (_socket, _id, invocation) => seen(traceLaunch(new MergedImage(layers), invocation)),
      ...(api && { apiPods: pods }),
      ...staged.host,
    },
  });
}

/** Runs a table. A case with `finds` gives one problem that matches it, one with `says` that result, and any other a clean pass. */
export function judgeCases(t, check, cases) {
  const clean = { skipped: undefined, undecided: undefined, passed: undefined };
  const rows = Object.entries(cases).map(([name, { finds, says, ...node }]) => [
    name,
    node,
    { finds, says, has: says ? {} : clean },
  ]);
  return runCases(t, (t, node) => judgeImage(t, check, node), rows);
}
