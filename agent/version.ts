import { createRequire } from 'node:module';
import * as z from 'zod';

// The package's own name resolves from the source and from the build alike.
export const { version } = z
  .object({ version: z.string() })
  .parse(createRequire(import.meta.url)('nodenet/package.json'));
