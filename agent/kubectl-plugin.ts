#!/usr/bin/env node
import { run } from './cli.ts';

// `kubectl nodenet` is `nodenet cluster`, unless it names another command that serves on a workstation.
const args = process.argv.slice(2);
await run(['cluster', 'explain', 'why'].includes(args[0] ?? '') ? args : ['cluster', ...args]);
