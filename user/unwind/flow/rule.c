/* The forms of a rule that was found from instructions. */
#include <xxhash.h>

#include "unwind/flow/search.h"
#include "unwind/rows.h"

static const uint8_t kept_registers[] = FLOW_KEPT;

static struct cfi_rule rule_of_place(int32_t place)
{
    if (place == FLOW_PLACE_LOST)
        return (struct cfi_rule){.kind = CFI_UNDEFINED};
    if (place >= FLOW_PLACE_ABOVE)
        return (struct cfi_rule){.kind = CFI_AT_OFFSET, .offset = place - FLOW_PLACE_ABOVE};
    if (place >= FLOW_PLACE_REGISTER)
        return (struct cfi_rule){.kind = CFI_IS_REGISTER,
                                 .number = (uint8_t)(place - FLOW_PLACE_REGISTER)};
    return (struct cfi_rule){.kind = place ? CFI_AT_OFFSET : CFI_SAME, .offset = place};
}

void flow_rule_row(const struct flow_rule *rule, struct cfi_row *row)
{
    *row = (struct cfi_row){.return_register = FLOW_RETURN_REGISTER,
                            .cfa = {.kind = rule->is_stored ? CFI_IS_STORED : CFI_IS_REGISTER,
                                    .number = rule->base,
                                    .offset = rule->offset,
                                    .addend = rule->addend}};
    for (size_t i = 0; i < FLOW_KEPT_COUNT; i++)
        row->registers[kept_registers[i]] = rule_of_place(rule->places[i]);
}

uint32_t flow_rule_compact(const struct flow_rule *rule)
{
    if (rule->is_least) {
        bool is_record = rule->base == RS_REG_FP && !rule->is_stored && rule->offset == 16 &&
                         rule->places[FLOW_KEPT_FP] == -16;
        return is_record ? RS_RULE_FRAME_POINTER : RS_RULE_COMPLEX;
    }
    /* Code that uses the frame pointer for data, and has no frame, has a caller that saved it. */
    if (rule_is_entry(rule) && rule->places[FLOW_KEPT_FP] == FLOW_PLACE_LOST)
        return RS_RULE_AT_ENTRY;
    struct cfi_row row;
    flow_rule_row(rule, &row);
    return rows_compact(&row);
}

uint32_t flow_rule_hash(const struct flow_rule *rule)
{
    int32_t cfa[] = {rule->base, rule->is_stored, rule->is_least, rule->offset, rule->addend};
    return XXH32(rule->places, sizeof(rule->places), XXH32(cfa, sizeof(cfa), 0));
}

bool rule_is_aligned(const struct flow_rule *rule, uint64_t sp)
{
    return !sp || rule->base != RS_REG_SP || rule->is_stored || rule->is_least ||
           (sp + (uint64_t)rule->offset) % FLOW_ALIGNMENT == 0;
}

bool rule_is_entry(const struct flow_rule *rule)
{
    return rule->base == RS_REG_SP && !rule->is_stored && rule->offset == FLOW_CALL_PUSHES &&
           rule->places[FLOW_KEPT_RETURN] == -FLOW_CALL_PUSHES;
}

static bool are_equal(const struct flow_rule *a, const struct flow_rule *b)
{
    return a->base == b->base && a->is_stored == b->is_stored && a->is_least == b->is_least &&
           a->offset == b->offset && a->addend == b->addend &&
           memcmp(a->places, b->places, sizeof(a->places)) == 0;
}

static bool join(struct flow_span *last, const struct flow_span *span)
{
    if (last->rule != span->rule || last->hash != span->hash ||
        (last->start + last->size != span->start && span->start + span->size != last->start))
        return false;
    last->start = MIN(last->start, span->start);
    last->size += span->size;
    return true;
}

void span_list_add(struct span_list *list, const struct instruction *instruction,
                   const struct flow_rule *rule)
{
    if (!list->last.is_found || !are_equal(rule, &list->last)) {
        list->last = *rule;
        list->last_compact = flow_rule_compact(rule);
        list->last_hash = flow_rule_hash(rule);
    }
    struct flow_span span = {instruction->address, instruction->size, list->last_compact,
                             list->last_hash};
    struct flow_result *result = list->result;
    if (!result->spans.count || !join(&result->spans.items[result->spans.count - 1], &span))
        (void)array_push(&result->spans, span);
}
