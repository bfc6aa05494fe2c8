#!/usr/bin/env node
require('./launch.cjs')('kubectl-summaryrule', () => import('../../dist/kubectl-summaryrule.js'));
