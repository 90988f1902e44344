package sigs

import (
	"encoding/json"
	"testing"
)

// Any tenant may write these objects, and working out every digit would stop the scheduler for all.
func TestAnAbsurdExponentIsLeftOut(t *testing.T) {
	var quota ElasticQuota
	err := json.Unmarshal([]byte(`{"spec": {"max": {"cpu": "1e-999999999", "memory": "2Gi", "pods": 3}}}`), &quota)
	memory, pods := quota.Spec.Max["memory"], quota.Spec.Max["pods"]
	if err != nil || len(quota.Spec.Max) != 2 || memory.Value() != 2<<30 || pods.Value() != 3 {
		t.Errorf("the maximum is %v: %v", quota.Spec.Max, err)
	}
}
