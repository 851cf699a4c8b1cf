#!/usr/bin/env node
import { run } from './cli.ts';

// `kubectl nodenet` is `nodenet cluster`, and `kubectl nodenet explain` is `nodenet explain`.
const args = process.argv.slice(2);
await run(['cluster', 'explain'].includes(args[0] ?? '') ? args : ['cluster', ...args]);
