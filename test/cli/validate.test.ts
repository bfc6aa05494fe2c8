// The KQL parser takes over two seconds to load, so these suites share one process. `-t NAME` selects one.
import { describe } from 'vitest';

describe('manifests', () => import('./validate/manifests.suite.ts'));
describe('bodies', () => import('./validate/bodies.suite.ts'));
describe('windows', () => import('./validate/windows.suite.ts'));
describe('databases', () => import('./validate/databases.suite.ts'));
describe('explain', () => import('./validate/explain.suite.ts'));
describe('command', () => import('./validate/command.suite.ts'));
