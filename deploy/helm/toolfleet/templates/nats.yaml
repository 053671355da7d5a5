{{- if not .Values.nats.urls }}
{{- $it := list . "nats" }}
{{- $routes := list }}
{{- range include "toolfleet.natsHosts" . | splitList "," }}
{{- $routes = append $routes (printf "nats://route:$(ROUTE_PASSWORD)@%s:6222" .) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "toolfleet.metadata" $it | nindent 2 }}
data:
  nats.conf: | {{- .Files.Get "files/nats.conf" | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "toolfleet.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  # Servers must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {{- include "toolfleet.labels" $it | nindent 4 }}
  ports: [{ name: client, port: 4222 }, { name: route, port: 6222 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "toolfleet.metadata" $it | nindent 2 }}
spec:
  replicas: 3
  serviceName: {{ .Release.Name }}-nats
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "toolfleet.labels" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "toolfleet.labels" $it | nindent 8 }}
      annotations: { checksum/config: {{ .Files.Get "files/nats.conf" | sha256sum | quote }} }
    spec:
      {{- include "toolfleet.pod" $it | nindent 6 }}
      terminationGracePeriodSeconds: 60
      volumes: [{ name: config, configMap: { name: {{ .Release.Name }}-nats } }]
      containers:
        - name: nats
          image: {{ .Values.nats.image | quote }}
          command: [nats-server]
          args: [--config, /etc/nats/nats.conf]
          env:
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: TOKEN
              valueFrom:
                secretKeyRef: { name: {{ .Values.secret }}, key: nats-token }
            - name: ROUTE_PASSWORD
              valueFrom:
                secretKeyRef: { name: {{ .Values.secret }}, key: nats-route-password }
            - { name: NATS_NAME, value: '"$(POD)"' }
            - { name: NATS_TOKEN, value: '"$(TOKEN)"' }
            - { name: NATS_ROUTE_PASSWORD, value: '"$(ROUTE_PASSWORD)"' }
            - { name: NATS_ROUTES, value: {{ toJson $routes | quote }} }
            - { name: NATS_MEMORY_STORE, value: {{ .Values.nats.memoryStore | quote }} }
            - { name: NATS_FILE_STORE, value: {{ .Values.nats.fileStore | quote }} }
            - { name: GOMEMLIMIT, value: {{ .Values.nats.goMemoryLimit | quote }} }
          ports: [{ name: client, containerPort: 4222 }, { name: monitor, containerPort: 8222 }]
          volumeMounts: [{ name: config, mountPath: /etc/nats }, { name: data, mountPath: /data }]
          resources: {{ toJson .Values.nats.resources }}
          # A restarted server has caught up on every stream before the next one is restarted.
          startupProbe:
            httpGet: { path: /healthz, port: monitor }
            timeoutSeconds: 5
            failureThreshold: 90
          readinessProbe:
            httpGet: { path: "/healthz?js-server-only=true", port: monitor }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: "/healthz?js-enabled-only=true", port: monitor }
            timeoutSeconds: 5
            periodSeconds: 30
          lifecycle:
            # Hands its streams' leadership and its clients to the other servers.
            preStop:
              exec: { command: [sh, -c, "nats-server --signal ldm=1 && sleep 45"] }
          {{- include "toolfleet.confined" . | nindent 10 }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.nats.storageClassName }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.nats.volume }} }
---
{{ include "toolfleet.budget" $it }}
{{- end }}
