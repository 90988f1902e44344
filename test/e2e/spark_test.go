package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/workload"
)

// sparkJob takes a second for each of its tasks, so that there is time to evict an executor.
const sparkJob = `import time
from pyspark import SparkContext

def square(n):
    time.sleep(1)
    return n * n

print("the sum is", SparkContext().parallelize(range(100), 100).map(square).sum())
`

// executorTemplate stands in for Spark's image: it mounts Spark, Java and the C library, and does what the image's
// entry point does. It says nothing of resources, which Spark sets.
const executorTemplate = `apiVersion: v1
kind: Pod
spec:
  terminationGracePeriodSeconds: 5
  containers:
  - name: executor
    command:
    - /usr/bin/bash
    - -c
    - exec %[1]s/lib/jvm/bin/java $(for name in ${!SPARK_JAVA_OPT_@}; do echo ${!name}; done)
      -Xmx$SPARK_EXECUTOR_MEMORY -cp '%[2]s/jars/*'
      org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend --driver-url $SPARK_DRIVER_URL
      --executor-id $SPARK_EXECUTOR_ID --cores $SPARK_EXECUTOR_CORES --app-id $SPARK_APPLICATION_ID
      --hostname $SPARK_EXECUTOR_POD_IP --resourceProfileId $SPARK_RESOURCE_PROFILE_ID
      --podName $SPARK_EXECUTOR_POD_NAME
    env: [{name: SPARK_HOME, value: %[2]s}, {name: SPARK_USER, value: root}, {name: HADOOP_USER_NAME, value: root}]
    volumeMounts:
    - {name: spark, mountPath: %[1]s, readOnly: true}
    - {name: usr, mountPath: /usr, readOnly: true}
    - {name: lib, mountPath: /lib, readOnly: true}
    - {name: lib64, mountPath: /lib64, readOnly: true}
    - {name: passwd, mountPath: /etc/passwd, readOnly: true}
    - {name: tmp, mountPath: /tmp}
  volumes:
  - {name: spark, hostPath: {path: %[1]s}}
  - {name: usr, hostPath: {path: /usr}}
  - {name: lib, hostPath: {path: /lib}}
  - {name: lib64, hostPath: {path: /lib64}}
  - {name: passwd, hostPath: {path: /etc/passwd}}
  - {name: tmp, emptyDir: {}}
`

// The driver runs beside the test, in client mode.
func sparkSurvivesAnEviction(e *env) {
	prefix := os.Getenv("HEADROOM_TEST_SPARK") + "/env"
	home := prefix + "/lib/python3.12/site-packages/pyspark"
	script := filepath.Join(e.TempDir(), "squares.py")
	e.must(os.WriteFile(script, []byte(sparkJob), 0o600))
	template := fmt.Sprintf(executorTemplate, prefix, home)
	e.awaitRoom()
	e.ruledTeam("spark", borrowLabel)

	args := []string{"--master", "k8s://" + e.cluster.Config.Host}
	for _, setting := range []string{
		"kubernetes.namespace=spark", "kubernetes.container.image=lab.local/workload:dev",
		"kubernetes.executor.podTemplateFile=" + e.file(template),
		"executor.instances=2", "executor.memory=512m",
		"kubernetes.executor.request.cores=100m", "kubernetes.executor.limit.cores=1",
		"driver.host=10.77.0.1", "ui.enabled=false", "pyspark.python=" + prefix + "/bin/python",
	} {
		args = append(args, "--conf", "spark."+setting)
	}
	submit := e.cluster.Command(e.Context(), home+"/bin/spark-submit", append(args, script)...)
	submit.Env = append(submit.Env, "SPARK_HOME="+home, "JAVA_HOME="+prefix+"/lib/jvm", "SPARK_LOCAL_IP=10.77.0.1")
	logFile, err := os.Create(filepath.Join(e.TempDir(), "driver.log"))
	e.must(err)
	submit.Stdout = logFile
	submit.Stderr = logFile
	e.must(submit.Start())
	log := func() string {
		text, _ := os.ReadFile(logFile.Name())
		return string(text)
	}
	awaitLogged := func(texts ...string) {
		e.Helper()
		for _, text := range texts {
			e.await(func() error {
				all := log()
				last := all[max(0, len(all)-3000):]
				return unless(strings.Contains(all, text), "the driver has not logged %q:\n%s", text, last)
			})
		}
	}

	awaitLogged("(executor 1) (", "(executor 2) (")
	for _, pod := range e.podsIn("spark") {
		borrows := borrow.Amount(&pod) == workload.Amount{CPU: 100, Memory: 896 << 20}
		e.must(unless(borrows && pod.Status.Phase == corev1.PodRunning, "%s is %s", pod.Name, summarise(&pod)))
	}
	e.configure(e.shortOfMemory(300))
	e.says("kubectl get events --namespace=spark --field-selector=reason=Evicted", "memory is short")
	e.awaitRoom()
	awaitLogged("Lost executor", "the sum is 328350")
	e.must(submit.Wait())
}
