// NODE_OPTIONS does not admit these. V8 reads each anew whenever it decides, so they may be set while it runs.
import { setFlagsFromString } from 'node:v8';

// A cycle is too short for V8's optimising compilers to earn back the CPU time and memory that they take.
setFlagsFromString('--no-opt');
setFlagsFromString('--no-maglev');

// With less room than this, a cycle on a large node sets off two full collections.
setFlagsFromString('--heap-growing-percent=150');
