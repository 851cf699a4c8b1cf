import { writeFileSync } from 'node:fs';
import { generatedDocs } from './generated.ts';

for (const [path, content] of await generatedDocs()) writeFileSync(path, content);
