# The bundle is plain JavaScript, so one native build serves every platform.
FROM --platform=$BUILDPLATFORM node:26-alpine AS build
WORKDIR /build
COPY package.json package-lock.json .npmrc ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY tsconfig.json ./
COPY scripts/axios-stub.mjs scripts/build.mjs scripts/notices.mjs scripts/on-demand.mjs ./scripts/
COPY src ./src
RUN node scripts/build.mjs operator

FROM node:26-alpine
WORKDIR /app
COPY --from=build /build/dist/operator .
COPY LICENSE ./
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
EXPOSE 8081
ENTRYPOINT ["node", "/app/main.mjs"]
