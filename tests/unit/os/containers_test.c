/* The scratch folder stands for /proc, for the kubelet's logs and for the cgroup mounts. */
#include "os/containers.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "os/cgroup_paths.h"
#include "os/memory_limit.h"
#include "support/test.h"

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define OUTER "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff"
#define UID "6f1c2a9e-07b3-4d55-9c10-3e2f8a7b6c5d"
#define SLICE "6f1c2a9e_07b3_4d55_9c10_3e2f8a7b6c5d"
#define STATIC_UID "00112233445566778899aabbccddeeff"
#define ROOTLESS "/user.slice/user-1000.slice/user@1000.service/user.slice/"
#define IN_POD "/kubepods/burstable/pod" UID "/" ID
#define MOUNT(source) "7 1 8:1 " source " /dev/termination-log rw - ext4 /dev/sda1 rw\n"
#define OTHER_MOUNTS                                                                          \
    "1 0 0:50 / / rw - overlay overlay rw\n" MOUNT("/var/lib/docker/containers/" ID "/hosts") \
        MOUNT("/var/lib/kubelet/pods/" UID "/etc-hosts")
#define POD_MOUNTS OTHER_MOUNTS MOUNT("/var/lib/kubelet/pods/" UID "/containers/web-1/4c2a9f01")

static struct containers containers;
static struct path logs;
static int procfs;

static int set_up(void **state)
{
    scratch_run("rm -rf 7 self logs cgroup; mkdir -p 7 self logs/plain logs/one_part "
                "logs/shop_cart-5d.x_" UID " logs/kube-system_etcd_" STATIC_UID);
    logs = scratch_path("logs");
    containers = (struct containers){.options.pod_logs = logs.text};
    procfs = scratch_open(".");
    return random_restart(state);
}

static int tear_down(void **state)
{
    (void)state;
    containers_deinit(&containers);
    return close(procfs);
}

static void expect(const char *cgroup, const char *id, const char *names)
{
    const struct container *found = containers_find(&containers, procfs, 7, cgroup);
    char text[512];
    snprintf(text, sizeof(text), "%s/%s/%s", found->namespace, found->pod, found->name);
    assert_string_equal(found->id, id);
    assert_string_equal(text, names);
}

static void each_runtime_gives_its_id(void **state)
{
    (void)state;
    static const char *const contained[] = {
        "/docker/" ID,
        "/system.slice/docker-" ID ".scope",
        "/machine.slice/libpod-" ID ".scope/container",
        "/../" ID,
        "/../crio-" ID ".scope",
        "/system.slice/containerd.service/kubepods.slice:cri-containerd:" ID,
        "/docker/" OUTER "/kubelet/" ID "/init.scope",
        "/default/" ID,
        "/system.slice/nerdctl-" ID ".scope",
        "/system.slice/web.service/libpod-payload-" ID,
        "/libpod_parent/" OUTER "/libpod-" ID,
        "/machine.slice/machine-libpod_pod_" OUTER ".slice/libpod-" ID ".scope/container",
        ROOTLESS "docker-" ID ".scope",
        ROOTLESS "user-libpod_pod_" OUTER ".slice/libpod-" ID ".scope",
        "/system.slice/docker-" OUTER ".scope/kubelet.slice/cri-containerd-" ID ".scope",
        /* What serves an inner container is in the outer one. */
        "/docker/" ID "/libpod_parent/" OUTER "/conmon",
        "/system.slice/docker-" ID ".scope/system.slice/crio-conmon-" OUTER ".scope",
    };
    static const char *const others[] = {
        NULL,
        "",
        "/",
        "/user.slice/session-1.scope",
        "/" ID "0",
        "/0" ID,
        "/crio-conmon-" ID,
        "/crio-conmon-" ID ".scope",
        "/libpod_parent/" OUTER "/conmon",
        "/machine.slice/machine-libpod_pod_" OUTER ".slice/libpod-conmon-" ID ".scope",
        ROOTLESS "user-libpod_pod_" OUTER ".slice/libpod-conmon-" ID ".scope",
        "/system.slice/" ID "-5f1d2c3b4a697887.service",
        "/system.slice/container-" ID ".service",
        "/system.slice/var-lib-docker-overlay2-" ID "-merged.mount",
    };
    for (size_t i = 0; i < COUNT_OF(contained); i++)
        expect(contained[i], ID, "//");
    for (size_t i = 0; i < COUNT_OF(others); i++)
        expect(others[i], "", "//");
}

static void the_path_that_is_deepest_in_containers_is_chosen(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", ""},
        {"1:cpu:/\n0::/\n", "/"},
        {"2:pids:/a/longer/one\n0::/a\n", "/a"},
        {"3:cpu:/a\n2:pids:/b/c\n1:memory:/d/e\n0::/\n", "/b/c"},
        {"2:pids:/docker/" ID "\n0::/system.slice/containerd.service\n", "/docker/" ID},
        {"2:pids:/docker/" ID "\n0::/" ID "\n", "/" ID},
        {"2:pids:/crio-" ID "\n1:rdma:/crio-conmon-" ID "\n0::/crio-conmon-" ID ".scope\n",
         "/crio-" ID},
        {"2:pids:/" OUTER "/" ID "\n0::/" OUTER "/containerd.service\n", "/" OUTER "/" ID},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_FREE char *lines = strdup(cases[i][0]);
        assert_string_equal(cgroup_line_path(cgroup_line_choose(lines)), cases[i][1]);
    }
}

static void mounts_that_hang_leave_only_the_name_out(void **state)
{
    (void)state;
    require(workers_create(200 * NS_PER_MS, &containers.workers) == 0);
    scratch_run("mkfifo 7/mountinfo");
    expect(IN_POD, ID, "shop/cart-5d.x/");
    scratch_run(": > 7/mountinfo; rm 7/mountinfo");
    while (workers_is_stalled(containers.workers, workers_process_key(7)))
        usleep(1000);
    scratch_write_text("7/mountinfo", POD_MOUNTS);
    expect(IN_POD, ID, "shop/cart-5d.x/web-1");
    workers_destroy(containers.workers);
}

static void the_node_names_the_pod(void **state)
{
    (void)state;
    expect(IN_POD, ID, "shop/cart-5d.x/");
    expect("/kubepods.slice/kubepods-pod" SLICE ".slice/cri-containerd-" ID ".scope", ID,
           "shop/cart-5d.x/");
    expect("/../../pod" STATIC_UID "/" ID, ID, "kube-system/etcd/");
    scratch_write_text("7/mountinfo", POD_MOUNTS);
    expect("/../" ID, ID, "shop/cart-5d.x/web-1");
    expect("/", "", "//");
    scratch_run("ln -sfn 7 %d", getpid());
    assert_string_equal(containers_find(&containers, procfs, getpid(), "/")->name, "web-1");
    expect("/", "", "shop/cart-5d.x/web-1");
    expect("/../../pod" STATIC_UID "/" ID, ID, "kube-system/etcd/");
    expect("/system.slice/kubelet.service", "", "//");
}

static void a_name_can_come_late_and_outlives_its_process(void **state)
{
    (void)state;
    for (int i = 0; i < 100; i++)
        expect(IN_POD, ID, "shop/cart-5d.x/");
    scratch_write_text("7/mountinfo", OTHER_MOUNTS);
    expect(IN_POD, ID, "shop/cart-5d.x/");
    scratch_write_text("7/mountinfo", POD_MOUNTS);
    expect(IN_POD, ID, "shop/cart-5d.x/web-1");
    scratch_run("rm -r 7 logs");
    expect(IN_POD, ID, "shop/cart-5d.x/web-1");
}

static void a_given_pod_holds_for_every_process(void **state)
{
    (void)state;
    containers.options.pod = "own";
    containers.options.namespace = "here";
    expect(NULL, "", "here/own/");
    scratch_write_text("7/mountinfo", POD_MOUNTS);
    expect("/../" ID, ID, "here/own/web-1");
}

static void damaged_input_gives_only_valid_names_in_bounded_memory(void **state)
{
    (void)state;
    for (int i = 0; i < 2500; i++) {
        char mounts[] = POD_MOUNTS;
        char cgroup[] = IN_POD;
        random_damage((uint8_t *)mounts, sizeof(mounts) - 1);
        random_damage((uint8_t *)cgroup, sizeof(cgroup) - 1);
        scratch_write("7/mountinfo", mounts, 1 + random_below(sizeof(mounts)));
        const struct container *found = containers_find(&containers, procfs, 7, cgroup);
        assert_true(!*found->id || strspn(found->id, "0123456789abcdef") == RS_CONTAINER_ID_LENGTH);
        assert_null(strpbrk(found->name, "/ \n"));
        assert_true(containers.known.count <= 1024);
    }
}

static uint64_t limit_of(const char *cgroups, const char *source, const char *type)
{
    char mounts[1024];
    snprintf(mounts, sizeof(mounts),
             "8 1 0:8 / /nowhere rw - cgroup cgroup rw,cpu\n9 1 0:9 %s %s ro shared:4 - %s\n",
             source, scratch_path("cgroup").text, type);
    scratch_write_text("self/cgroup", cgroups);
    scratch_write_text("self/mountinfo", mounts);
    return memory_limit_find(procfs);
}

static void the_tightest_v2_limit_is_found(void **state)
{
    (void)state;
    const char *type = "cgroup2 cgroup2 rw";
    scratch_run("mkdir -p cgroup/a/b; cd cgroup; echo max >a/b/memory.max");
    assert_int_equal(limit_of("0::/a/b\n", "/", type), 0);
    scratch_run("cd cgroup; echo 134217728 >memory.max; echo 67108864 >a/memory.max");
    assert_int_equal(limit_of("0::/a/b\n", "/", type), 64 * MIB);
    assert_int_equal(limit_of("0::/\n", "/", type), 128 * MIB);
    assert_int_equal(limit_of("0::/pod/one\n", "/pod/one", type), 128 * MIB);
    assert_int_equal(limit_of("4:memory:/\n0::/a/b\n", "/", type), 64 * MIB);
    assert_int_equal(limit_of("0::/pod/one2\n", "/pod/one", type), 0);
}

static void a_v1_limit_is_found(void **state)
{
    (void)state;
    const char *type = "cgroup cgroup rw,memory";
    const char *cgroups = "0::/\n5:cpu:/x\n4:memory:/pod/one\n";
    scratch_run("mkdir cgroup; echo 9223372036854771712 >cgroup/memory.limit_in_bytes");
    assert_int_equal(limit_of(cgroups, "/pod/one", type), 0);
    scratch_run("echo 67108864 >cgroup/memory.limit_in_bytes");
    assert_int_equal(limit_of(cgroups, "/pod/one", type), 64 * MIB);
    assert_int_equal(limit_of("4:memory:/\n", "/", type), 64 * MIB);
}

#define node_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        node_test(each_runtime_gives_its_id),
        node_test(the_path_that_is_deepest_in_containers_is_chosen),
        node_test(the_node_names_the_pod),
        node_test(mounts_that_hang_leave_only_the_name_out),
        node_test(a_name_can_come_late_and_outlives_its_process),
        node_test(a_given_pod_holds_for_every_process),
        node_test(damaged_input_gives_only_valid_names_in_bounded_memory),
        node_test(the_tightest_v2_limit_is_found),
        node_test(a_v1_limit_is_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
