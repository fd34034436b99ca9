# The benchmarks' own programs, which are built from the project's modules.
BENCH_TOOLS := $(addprefix $(BUILD)/,generate_trace merge_records compile_table many_cpus)

$(BUILD)/many_cpus: $(CLI_OBJECTS)
$(BUILD)/many_cpus: WRAPPED := memory_plan_choose sideband_open kernel_drain kernel_counter kernel_set_gate
$(BENCH_TOOLS): $(BUILD)/%: $(BUILD)/tests/bench/%.o $(BUILD)/internal.a
	$(call say,LINK)
	$(Q)$(CC) $(OWN_CFLAGS) $(CFLAGS) $(LDFLAGS) $(WRAPPED:%=-Wl,--wrap=%) -o $@ \
		$(filter %.o,$^) $(BUILD)/internal.a $(LIBS)

-include $(wildcard $(BUILD)/tests/bench/*.d)
