// Package kubestorage runs Kubernetes' storage contract, the cases that its own backends must pass,
// on its etcd3 store over three members of Quorate. The subtests have the contract's names.
package kubestorage

import (
	"context"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/feature"
	contract "k8s.io/apiserver/pkg/storage/testing"
	gates "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/featuregate"
	gatetesting "k8s.io/component-base/featuregate/testing"

	"quorate/tests/compat/cluster/clustertest"
)

type contractCase func(context.Context, *testing.T, *store)

// plain adapts a case that needs only the store, as whichever interface it names.
func plain[Store any](run func(context.Context, *testing.T, Store)) contractCase {
	return func(ctx context.Context, t *testing.T, s *store) { run(ctx, t, any(s).(Store)) }
}

// runEach gives every case a cluster of its own, since they all expect to find it empty.
func runEach(t *testing.T, cases map[string]contractCase) {
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		t.Run(name, func(t *testing.T) { cases[name](clustertest.Context(t), t, newStore(t)) })
	}
}

func setGate(t *testing.T, gate featuregate.Feature, on bool) {
	gatetesting.SetFeatureGateDuringTest(t, gates.DefaultFeatureGate, gate, on)
}

var writeCases = map[string]contractCase{
	"Create": func(ctx context.Context, t *testing.T, s *store) {
		contract.RunTestCreate(ctx, t, s, s.expectStoredPod)
	},
	"GuaranteedUpdate": func(ctx context.Context, t *testing.T, s *store) {
		contract.RunTestGuaranteedUpdate(ctx, t, s, s.expectStoredPod)
	},
	"CreateWithTTL":                              plain(contract.RunTestCreateWithTTL),
	"CreateWithKeyExist":                         plain(contract.RunTestCreateWithKeyExist),
	"UnconditionalDelete":                        plain(contract.RunTestUnconditionalDelete),
	"ConditionalDelete":                          plain(contract.RunTestConditionalDelete),
	"DeleteWithSuggestion":                       plain(contract.RunTestDeleteWithSuggestion),
	"DeleteWithSuggestionAndConflict":            plain(contract.RunTestDeleteWithSuggestionAndConflict),
	"DeleteWithSuggestionOfDeletedObject":        plain(contract.RunTestDeleteWithSuggestionOfDeletedObject),
	"DeleteWithConflict":                         plain(contract.RunTestDeleteWithConflict),
	"ValidateDeletionWithSuggestion":             plain(contract.RunTestValidateDeletionWithSuggestion),
	"ValidateDeletionWithOnlySuggestionValid":    plain(contract.RunTestValidateDeletionWithOnlySuggestionValid),
	"PreconditionalDeleteWithSuggestion":         plain(contract.RunTestPreconditionalDeleteWithSuggestion),
	"PreconditionalDeleteWithOnlySuggestionPass": plain(contract.RunTestPreconditionalDeleteWithOnlySuggestionPass),
	"GuaranteedUpdateWithTTL":                    plain(contract.RunTestGuaranteedUpdateWithTTL),
	"GuaranteedUpdateChecksStoredData":           plain(contract.RunTestGuaranteedUpdateChecksStoredData),
	"GuaranteedUpdateWithConflict":               plain(contract.RunTestGuaranteedUpdateWithConflict),
	"GuaranteedUpdateWithSuggestionAndConflict":  plain(contract.RunTestGuaranteedUpdateWithSuggestionAndConflict),
	"TransformationFailure":                      plain(contract.RunTestTransformationFailure),
	"KeySchema":                                  plain(contract.RunTestKeySchema),
}

func TestWritesKeepTheContract(t *testing.T) { runEach(t, writeCases) }

var readCases = map[string]contractCase{
	"Get":                      plain(contract.RunTestGet),
	"GetListRecursivePrefix":   plain(contract.RunTestGetListRecursivePrefix),
	"ListPaging":               plain(contract.RunTestListPaging),
	"ListResourceVersionMatch": plain(contract.RunTestListResourceVersionMatch),
	"NamespaceScopedList":      plain(contract.RunTestNamespaceScopedList),
	"GetListNonRecursive": func(ctx context.Context, t *testing.T, s *store) {
		contract.RunTestGetListNonRecursive(ctx, t, s.advanceRevision, s)
	},
	"ListContinuation": func(ctx context.Context, t *testing.T, s *store) {
		contract.RunTestListContinuation(ctx, t, s, s.expectReads)
	},
	"ListContinuationWithFilter": func(ctx context.Context, t *testing.T, s *store) {
		contract.RunTestListContinuationWithFilter(ctx, t, s, s.expectReads)
	},
	"ListPaginationRareObject": func(ctx context.Context, t *testing.T, s *store) {
		contract.RunTestListPaginationRareObject(ctx, t, s, s.expectReads)
	},
	"ListInconsistentContinuation": func(ctx context.Context, t *testing.T, s *store) {
		contract.RunTestListInconsistentContinuation(ctx, t, s, s.compact)
	},
	"CompactRevision": func(ctx context.Context, t *testing.T, s *store) {
		contract.RunTestCompactRevision(ctx, t, s, s.advanceRevision, s.compact)
	},
	"Stats": func(ctx context.Context, t *testing.T, s *store) {
		contract.RunTestStats(ctx, t, s, s.codec, s.transformer, false)
	},
	"Stats with sizes": func(ctx context.Context, t *testing.T, s *store) {
		require.NoError(t, s.EnableResourceSizeEstimation(s.listKeys))
		contract.RunTestStats(ctx, t, s, s.codec, s.transformer, true)
	},
}

func TestReadsKeepTheContract(t *testing.T) { runEach(t, readCases) }

var watchCases = map[string]contractCase{
	"Watch":                                  plain(contract.RunTestWatch),
	"ClusterScopedWatch":                     plain(contract.RunTestClusterScopedWatch),
	"NamespaceScopedWatch":                   plain(contract.RunTestNamespaceScopedWatch),
	"DeleteTriggerWatch":                     plain(contract.RunTestDeleteTriggerWatch),
	"WatchFromNonZero":                       plain(contract.RunTestWatchFromNonZero),
	"DelayedWatchDelivery":                   plain(contract.RunTestDelayedWatchDelivery),
	"WatchError":                             plain(contract.RunTestWatchError),
	"WatchContextCancel":                     plain(contract.RunTestWatchContextCancel),
	"WatcherTimeout":                         plain(contract.RunTestWatcherTimeout),
	"WatchDeleteEventObjectHaveLatestRV":     plain(contract.RunTestWatchDeleteEventObjectHaveLatestRV),
	"WatchInitializationSignal":              plain(contract.RunTestWatchInitializationSignal),
	"SendInitialEventsBackwardCompatibility": plain(contract.RunSendInitialEventsBackwardCompatibility),
	"WatchErrorIsBlockingFurtherEvents":      plain(contract.RunWatchErrorIsBlockingFurtherEvents),
	"WatchFromZero": func(ctx context.Context, t *testing.T, s *store) {
		contract.RunTestWatchFromZero(ctx, t, s, s.compact)
	},
	"ProgressNotify": func(ctx context.Context, t *testing.T, s *store) {
		contract.RunOptionalTestProgressNotify(ctx, t, s, s.advanceRevision)
	},
	"WatchDispatchBookmarkEvents": func(ctx context.Context, t *testing.T, s *store) {
		contract.RunTestWatchDispatchBookmarkEvents(ctx, t, s, false)
	},
}

func TestWatchesKeepTheContract(t *testing.T) { runEach(t, watchCases) }

// These read whole collections, which the store does with RangeStream if it may.
var collectionCases = map[string]contractCase{
	"List": func(ctx context.Context, t *testing.T, s *store) {
		contract.RunTestList(ctx, t, s, s.compact, false, s.lists)
	},
	"ConsistentList": func(ctx context.Context, t *testing.T, s *store) {
		contract.RunTestConsistentList(ctx, t, s, s.advanceRevision, false, true, false)
	},
	"WatchSemantics":                     plain(contract.RunWatchSemantics),
	"WatchSemanticInitialEventsExtended": plain(contract.RunWatchSemanticInitialEventsExtended),
	"WatchListMatchSingle":               plain(contract.RunWatchListMatchSingle),
}

func TestCollectionsReadInPagesKeepTheContract(t *testing.T) {
	setGate(t, features.EtcdRangeStream, false)
	runEach(t, collectionCases)
}

func TestCollectionsReadAsStreamsKeepTheContract(t *testing.T) {
	setGate(t, features.EtcdRangeStream, true)
	streamed := map[string]contractCase{}
	for name, run := range collectionCases {
		streamed[name] = func(ctx context.Context, t *testing.T, s *store) {
			// Parallel subtests end after run returns.
			t.Cleanup(func() {
				require.NotZero(t, s.reads.GetStreamReadsAndReset())
				require.True(t, feature.DefaultFeatureSupportChecker.Supports(storage.RangeStream), "the store fell back to pages")
			})
			run(ctx, t, s)
		}
	}
	runEach(t, streamed)
}

func TestCorruptObjectsKeepTheContract(t *testing.T) {
	setGate(t, features.AllowUnsafeMalformedObjectDeletion, true)
	runEach(t, map[string]contractCase{
		"DeleteWithConflictAndMissingExpectedTransformOrDecodeError": func(ctx context.Context, t *testing.T, s *store) {
			contract.RunTestDeleteWithConflictAndMissingExpectedTransformOrDecodeError(ctx, t, s, s.codec.broken.Store)
		},
		"DeleteExpectedDecodeError": func(ctx context.Context, t *testing.T, s *store) {
			contract.RunTestDeleteExpectedTransformOrDecodeError(ctx, t, s, s.codec.broken.Store)
		},
		"DeleteExpectedTransformError": func(ctx context.Context, t *testing.T, s *store) {
			contract.RunTestDeleteExpectedTransformOrDecodeError(ctx, t, s, s.transformer.setBroken)
		},
		"DeleteWithSuggestionAndMissingExpectedTransformOrDecodeError": func(ctx context.Context, t *testing.T, s *store) {
			contract.RunTestDeleteWithSuggestionAndMissingExpectedTransformOrDecodeError(ctx, t, s)
		},
		"WatchWithUnsafeDelete": func(ctx context.Context, t *testing.T, s *store) {
			contract.RunTestWatchWithUnsafeDelete(ctx, t, s, corruption(ctx))
		},
		"GetListWithErrorAggregation": func(ctx context.Context, t *testing.T, s *store) {
			s.Interface = etcd3.NewStoreWithUnsafeCorruptObjectDeletion(s.Interface, schema.GroupResource{Resource: "pods"})
			contract.RunTestGetListWithErrorAggregation(ctx, t, s, corruption(ctx))
		},
	})
}

// The store reads this gate when it is made.
func TestAListStopsAtTheFirstCorruptObjectWithoutUnsafeDeletion(t *testing.T) {
	setGate(t, features.AllowUnsafeMalformedObjectDeletion, false)
	ctx := clustertest.Context(t)
	contract.RunTestGetListWithoutErrorAggregation(ctx, t, newStore(t), corruption(ctx))
}

func TestTheContractHoldsWhenTheLeaderIsKilledMidway(t *testing.T) {
	disturbed := map[string]contractCase{}
	for name, run := range map[string]contractCase{
		"GuaranteedUpdateWithConflict": writeCases["GuaranteedUpdateWithConflict"],
		"ListContinuation":             readCases["ListContinuation"],
		"List":                         collectionCases["List"],
		"DelayedWatchDelivery":         watchCases["DelayedWatchDelivery"],
		"WatchFromZero":                watchCases["WatchFromZero"],
	} {
		disturbed[name] = func(ctx context.Context, t *testing.T, s *store) {
			s.loseLeaderAfterFirstCreate(t)
			run(ctx, t, s)
			require.Len(t, s.cluster.Running(), 2)
		}
	}
	runEach(t, disturbed)
}
