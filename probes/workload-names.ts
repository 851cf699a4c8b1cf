// The names of what comes and goes with pods and Services.

/** The node's end of a pod's link, and the link on which IPVS mode keeps each Service's address. */
export const passingLink = /^(cali|veth|lxc|azv|eni|gke|bwp)[0-9a-f]{2,}|^[0-9a-f]{12,15}(_h)?$|^kube-ipvs0$/;

export const passingChain =
  /^(KUBE-(SVC|SVL|SEP|EXT|FW|XLB|HP|POD-FW|NWPLCY)-|CNI-(DN-|SN-)?[0-9a-f]{16,}|cali-(tw|fw|sm|pi|po|pri|pro|from-wl-dispatch|to-wl-dispatch|set-endpoint-mark)-|(service|endpoint|external|firewall)-[A-Z0-9]{8}-|(filter|mangle|raw)-cali-(tw|fw|pi|po|pri|pro)-)/;
