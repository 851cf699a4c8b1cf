import t from 'tap';
import { youngestFirst } from '../../probes/host/net/namespaces.ts';

// A namespace is read through its oldest process, because a young one may be a tool that is about to end.
t.same(youngestFirst([100, 30_000, 900], 30_000), [30_000, 900, 100]);
t.same(youngestFirst([100, 30_000, 900], 1000), [900, 100, 30_000], 'after the ids have started again');
t.same(youngestFirst([100, 900], NaN), [900, 100], 'where the latest id is not known');
