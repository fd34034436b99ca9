/* The native methods of Shapes.java. */
#include <jni.h>

JNIEXPORT void Java_Shapes_relay(JNIEnv *env, jclass shapes)
{
    jmethodID back = (*env)->GetStaticMethodID(env, shapes, "back", "()Z");
    while ((*env)->CallStaticBooleanMethod(env, shapes, back))
        continue;
}

JNIEXPORT jlong Java_Shapes_peek(JNIEnv *env, jobject self)
{
    jfieldID field = (*env)->GetFieldID(env, (*env)->GetObjectClass(env, self), "field", "J");
    jlong sum = 0;
    for (int turn = 0; turn < 100000; turn++)
        sum += (*env)->GetLongField(env, self, field);
    return sum;
}
