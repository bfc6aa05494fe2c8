import manifest from '../../package.json' with { type: 'json' };

/** The package version. The build inlines it. */
export const VERSION: string = manifest.version;
