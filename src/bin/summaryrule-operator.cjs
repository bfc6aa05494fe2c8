#!/usr/bin/env node
require('./launch.cjs')('summaryrule-operator', () => import('../../dist/operator.js'));
