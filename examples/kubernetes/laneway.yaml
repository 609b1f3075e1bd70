# Build the image from the Dockerfile, and create the Secret `laneway` with DATABASE_URL,
# KAFKA_BOOTSTRAP_SERVERS, REDIS_URL and LANEWAY_CONSOLE_TOKEN. Workers restart until the Job has finished.
#
# To upgrade, change the three images, and then:
#   kubectl delete job laneway-init --ignore-not-found
#   kubectl apply -f laneway.yaml
# `Recreate` stops every old pod first, and `init` migrates only once the old workers have stopped.
apiVersion: v1
kind: ConfigMap
metadata:
  name: laneway
data:
  laneway.toml: |
    name = "shop"
    postgres.dsn = "${DATABASE_URL}"
    kafka."bootstrap.servers" = "${KAFKA_BOOTSTRAP_SERVERS}"
    relay.kind = "builtin"

    [types.order]
    table = "public.orders"

    [targets.cache]
    sink = "redis"
    url = "${REDIS_URL}"
    key = "order:{id}"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: laneway-init
spec:
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: OnFailure
      enableServiceLinks: false
      containers:
        - name: init
          image: laneway:0.1.0
          args: [init]
          envFrom: [{secretRef: {name: laneway}}]
          volumeMounts: [{name: config, mountPath: /etc/laneway}]
      volumes: [{name: config, configMap: {name: laneway}}]
---
# Each replica has every role: one relays, one answers commands, and all share the lanes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: laneway-worker
spec:
  replicas: 2
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: laneway-worker}
  template:
    metadata:
      labels: {app: laneway-worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: worker
          image: laneway:0.1.0
          args: [run, --listen, "0.0.0.0:9464"]
          ports: [{name: metrics, containerPort: 9464}]
          envFrom: [{secretRef: {name: laneway}}]
          volumeMounts: [{name: config, mountPath: /etc/laneway}]
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            failureThreshold: 18
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
      volumes: [{name: config, configMap: {name: laneway}}]
---
# Reach it with: kubectl port-forward deployment/laneway-console 8420
apiVersion: apps/v1
kind: Deployment
metadata:
  name: laneway-console
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: laneway-console}
  template:
    metadata:
      labels: {app: laneway-console}
    spec:
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: console
          image: laneway:0.1.0
          args: [console, --listen, "0.0.0.0:8420"]
          ports: [{name: http, containerPort: 8420}]
          envFrom: [{secretRef: {name: laneway}}]
          volumeMounts: [{name: config, mountPath: /etc/laneway}]
          readinessProbe:
            httpGet: {path: /sign-in, port: http}
      volumes: [{name: config, configMap: {name: laneway}}]
