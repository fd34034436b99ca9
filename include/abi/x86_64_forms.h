/* x86-64: the tables from which the recorder and BPF get the length of an instruction. */
#pragma once

/*
 * With two zeros at its end a table is no string. clang would put one in BPF's section of strings,
 * and yet describe it as in .rodata.
 */
#define FORMS_SIZE (256 + 2)

/*
 * What follows each opcode, 16 to a line:
 *   .  nothing                  m  ModRM                 x  no such instruction
 *   b  a byte                   B  ModRM and a byte      t  ModRM, and for TEST a constant
 *   z  2 or 4 bytes             Z  ModRM and 2 or 4      v  2, 4 or 8 bytes
 *   w  2 bytes                  d  4 bytes               e  3 bytes           a  an address
 */
static const char plain_forms[FORMS_SIZE] = "mmmmbzxxmmmmbzxx"
                                            "mmmmbzxxmmmmbzxx"
                                            "mmmmbzxxmmmmbzxx"
                                            "mmmmbzxxmmmmbzxx"
                                            "xxxxxxxxxxxxxxxx"
                                            "................"
                                            "xxxmxxxxzZbB...."
                                            "bbbbbbbbbbbbbbbb"
                                            "BZxBmmmmmmmmmmmm"
                                            "..........x....."
                                            "aaaa....bz......"
                                            "bbbbbbbbvvvvvvvv"
                                            "BBw.xxBZe.w..bx."
                                            "mmmmxxx.mmmmmmmm"
                                            "bbbbbbbbddxb...."
                                            "x.xx..tt......mm";

static const char escaped_forms[FORMS_SIZE] = "mmmmx.....x.xm.B"
                                              "mmmmmmmmmmmmmmmm"
                                              "xxxxxxxxmmmmmmmm"
                                              "......x.xxxxxxxx"
                                              "mmmmmmmmmmmmmmmm"
                                              "mmmmmmmmmmmmmmmm"
                                              "mmmmmmmmmmmmmmmm"
                                              "BBBBmmm.mmmmmmmm"
                                              "dddddddddddddddd"
                                              "mmmmmmmmmmmmmmmm"
                                              "...mBmmm...mBmmm"
                                              "mmmmmmmmmmBmmmmm"
                                              "mmBmBBBm........"
                                              "mmmmmmmmmmmmmmmm"
                                              "mmmmmmmmmmmmmmmm"
                                              "mmmmmmmmmmmmmmmm";
