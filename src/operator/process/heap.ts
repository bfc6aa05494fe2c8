import { setFlagsFromString } from 'node:v8';

// V8 sizes its heap for the machine, not for the live data: on a large node, garbage would triple the operator's memory.
// Set here rather than on the command line, so that it holds however the operator is started.
setFlagsFromString('--semi-space-growth-factor=1');
setFlagsFromString('--heap-growing-percent=20');
// On a busy node, a collection that is shared between threads waits for each to be scheduled.
setFlagsFromString('--no-parallel-scavenge');
