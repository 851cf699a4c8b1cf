// Felix drops the packets of a pod for which it has written no rules. That is a fault, and no NetworkPolicy's choice.
import type { Rule, TableId } from '../packet/rule.ts';

export const FELIX_BEHIND =
  "Felix is not keeping its rules up to date. Read the log of this node's calico-node pod, and see whether it reaches " +
  'the API server or Typha. Then delete that pod, so that it starts again.';

export const unknownPodsSubject = ({ store }: TableId): string => `pods unknown to Calico in ${store}`;

/** Such a chain only leads each pod that Felix knows to its own chain, and stops all others. */
export const sortsPods = ({ chain }: Rule): boolean => /^(filter-)?cali-(from|to)-wl-dispatch/.test(chain);
